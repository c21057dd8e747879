"""Email addresses and public IP addresses."""

import re
from collections.abc import Iterator
from ipaddress import IPv4Address, IPv6Address, IPv6Network

from memwarden.pii.passage import UNSPACED, Passage, Rule, Span, vocabulary, words

# An address ends where the script changes to one without spaces, unless all of it is in that one.
_WORD = rf"[^\W{UNSPACED}]"
_LETTER = rf"[^\W\d_{UNSPACED}]"
_DENSE = rf"(?:(?=\w)[{UNSPACED}])"
_LOCAL_BACKWARDS = re.compile(rf"(?:{_WORD}|[-.+'’%])++|{_DENSE}{{1,16}}|\"[^\"@\n]{{1,64}}\"")
_DOMAIN = re.compile(
    rf"(?:(?:(?:{_WORD}|-)++|{_DENSE}++)\.)+(xn--[-a-z0-9]++|{_LETTER}{{2,}}+)"
    rf"|(?:{_DENSE}++\.)+({_DENSE}{{2,3}})"
)
_LEADING = "-.+'’%"
_FILE_TYPES = vocabulary("""
    png jpg jpeg gif svg webp avif ico pdf js mjs ts tsx jsx css json yaml yml toml txt log html
    conf tar gz tgz whl jar service socket timer target mount slice patch lock
""")
_PRIVATE_DOMAINS = vocabulary("local localdomain localhost internal lan svc")
_ACCOUNTS = vocabulary("root admin ubuntu ec2-user centos deploy postgres app user core pi")
_LOGIN_BEFORE = re.compile(
    r"(?:\b(?:ssh|sftp|mosh|ssh-copy-id)(?: -[ipJlo] \S+| -\w+)* "
    r"|://[^\s/:]*:(?![0-9]+[/?#,;])(?:[^\s/,;\"']*|[^\s@,;\"']*))\Z"
)
_PATH_OR_CALL = re.compile(r":(?:/|~|[-\w./]{1,80}\.git\b)|\(\)")
_REST_OF_URL = re.compile(r"/|:[0-9]{1,5}(?:/|\s|$)")

_QUAD = r"[0-9]{1,3}(?:\.[0-9]{1,3}){3}"
_V4 = re.compile(rf"(?<![0-9])(?<![0-9]\.){_QUAD}(?!\.?[0-9])")
_V6 = re.compile(
    rf"(?<![0-9a-z])[0-9a-f]{{3,4}}(?:::?(?:{_QUAD}|[0-9a-f]{{1,4}})(?![0-9a-z])){{1,7}}(?:::)?",
    re.IGNORECASE | re.ASCII,
)
_UNICAST = IPv6Network("2000::/3")
_NETWORK = vocabulary("""
    ip ips ipv addr address addresses host hosts server dns resolver resolvers nameserver gateway
    client peer remote ping ssh curl http https tcp udp src dst proxy firewall block blocked allow
    allowlist whitelist ban banned login traffic connect connection request requests resolves
""")
_VERSION = vocabulary("""
    v ver version versions release released build rev firmware upgrade upgraded upgrading update
    updated downgrade downgraded bump bumped pin pinned install installed patch patched driver sdk
    assembly package kernel section sections clause chapter paragraph oid requires shipped
    fixed rolled
""")
_REQUIREMENT = re.compile(r"(?:[=~<>!]=|[A-Za-z]/|\^) ?\Z")


def _find_emails(passage: Passage) -> Iterator[Span]:
    """Email addresses in any script, apart from the logins and file names that look like one."""
    text = passage.text
    backwards = text[::-1]
    at = -1
    while (at := text.find("@", at + 1)) >= 0:
        domain = _DOMAIN.match(text, at + 1)
        before = domain and _LOCAL_BACKWARDS.match(backwards, len(text) - at)
        if domain and before and (local := before[0].partition("...")[0][::-1].lstrip(_LEADING)):
            start = at - len(local)
            top_level = (domain[1] or domain[2]).lower()
            if top_level not in _FILE_TYPES and not _is_login(passage, start, domain, top_level):
                yield start, domain.end()


def _is_login(passage: Passage, start: int, domain: re.Match[str], top_level: str) -> bool:
    user = passage.text[start : domain.start() - 1]
    before = passage.before(start)
    return bool(
        user == "git"
        or (user in _ACCOUNTS and top_level in _PRIVATE_DOMAINS)
        or _LOGIN_BEFORE.search(before)
        or _PATH_OR_CALL.match(passage.text, domain.end())
        or (before.endswith("://") and _REST_OF_URL.match(passage.text, domain.end()))
    )


EMAILS = Rule("EMAIL_ADDRESS", r"@[^\s@]+\.", _find_emails)


def _find_ips(passage: Passage) -> Iterator[Span]:
    """Public IP addresses. Private, loopback and documentation ranges point at nobody."""
    for match in _V4.finditer(passage.text):
        octets = [int(part) for part in match[0].split(".")]
        if max(octets) > 255:
            continue
        address = IPv4Address(bytes(octets))
        public = address.is_global and not address.is_multicast
        if public and not _is_version(passage, *match.span(), octets):
            yield match.span()
    for match in _V6.finditer(passage.text):
        # The last group may be a port.
        for written in (match[0], match[0].rpartition(":")[0]):
            if _is_public_v6(written):
                yield match.start(), match.start() + len(written)
                break


def _is_version(passage: Passage, start: int, end: int, octets: list[int]) -> bool:
    before = words(passage.before(start, 48))[-6:]
    if before[-1:] == ["version"] or (before[-1:] == ["v"] and passage.joined_before(start)):
        return True
    if octets[1] and sum(octet > 30 for octet in octets) > 1:  # versions rarely count this far
        return False
    cue = next((word for word in reversed(before) if word in _NETWORK or word in _VERSION), "")
    if cue in _NETWORK and cue in before[-2:]:
        return False
    if passage.joined_before(start) or passage.joined_after(end):
        return True
    if cue in _VERSION or _REQUIREMENT.search(passage.before(start, 3)):
        return True
    if octets[2:] == [0, 0]:
        return passage.after(end, 1) != "/"
    if cue or len(set(octets)) == 1 or before[-1:] == ["from"]:
        return False
    return max(octets) < 30


def _is_public_v6(written: str) -> bool:
    try:
        address = IPv6Address(written)
    except ValueError:
        return False
    if not address.is_global or address.is_multicast:
        return False
    # `abc::def` and `rows[2000::2]` are well-formed addresses too.
    if address in _UNICAST:
        return not written.replace("::", "").isdigit()
    return "::" not in written and not written.replace(":", "").isdigit()


IP_ADDRESSES = Rule("IP_ADDRESS", rf"{_QUAD}|(?i:[0-9a-f]{{3}}:(?:[0-9a-f]{{1,4}})?:)", _find_ips)
