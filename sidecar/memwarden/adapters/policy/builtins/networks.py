"""The `net.cidr_*` builtins. To OPA, ::ffff:10.1.2.3 is the IPv4 address 10.1.2.3."""

import re
from ipaddress import IPv4Network, IPv6Network, ip_network
from typing import Any

from memwarden.adapters.policy.builtins.values import Undefined, string

_CIDR = re.compile(r"[0-9A-Fa-f:.]+/[0-9]+")
_MAPPED_BITS = 96


def contains(cidr: Any, inner: Any) -> bool:
    outer = _network(string(cidr))
    if "/" not in string(inner):
        inner += "/128" if ":" in inner else "/32"
    network = _network(inner)
    if network.network_address not in outer:
        return False
    # OPA asks the same of the last address, which is in the IPv4 range for some IPv6 networks.
    return _unmapped(ip_network(network.broadcast_address)).network_address in outer


def intersects(one: Any, other: Any) -> bool:
    first, second = _network(string(one)), _network(string(other))
    return first.network_address in second or second.network_address in first


def _network(text: str) -> IPv4Network | IPv6Network:
    if not _CIDR.fullmatch(text):
        raise Undefined
    try:
        return _unmapped(ip_network(text, strict=False))
    except ValueError:
        raise Undefined from None


def _unmapped(network: IPv4Network | IPv6Network) -> IPv4Network | IPv6Network:
    if isinstance(network, IPv6Network) and (address := network.network_address.ipv4_mapped):
        return IPv4Network((address, network.prefixlen - _MAPPED_BITS))
    return network
