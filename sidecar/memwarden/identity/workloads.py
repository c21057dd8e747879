"""From a workload's id, alone or with a token, to one principal."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from memwarden.core.errors import Unauthenticated
from memwarden.core.principal import WORKLOAD_TOKEN_HEADER, IdPattern, Principal, no_token
from memwarden.identity.verifier import TokenVerifier

_REMEMBERED_WORKLOADS = 4096


@dataclass(frozen=True, slots=True)
class WorkloadMapping:
    pattern: IdPattern
    given: Principal
    """With what the pattern captures, it has an agent. With no org it serves any."""
    instance_from_pod: bool = False


def _by_first_rule(rules: Sequence[WorkloadMapping], workload_id: str, pod: str) -> Principal:
    for rule in rules:
        captured: dict[str, Any] | None = rule.pattern.match(workload_id)
        if captured is None:
            continue
        if rule.instance_from_pod:
            if not pod:
                message = f"the token of {workload_id} must be bound to a pod"
                raise Unauthenticated(message, reason="BAD_WORKLOAD_ID")
            captured["instance"] = pod
        return replace(rule.given, workload=workload_id, **captured)
    raise Unauthenticated(
        f"no entry of workloads.rules matches {workload_id}", reason="UNMAPPED_WORKLOAD"
    )


def _proven_twice(first: Principal, second: Principal) -> Principal:
    """The second, if both rules describe one caller."""
    for name in ("org", "agent", "client"):
        if getattr(first, name) != getattr(second, name):
            raise Unauthenticated(
                f"the call comes from both {first.workload} and {second.workload}, "
                f"whose rules differ in {name}",
                reason="WORKLOAD_MISMATCH",
            )
    return replace(
        second,
        instance=_agreed("instance", first, second),
        subagent=first.subagent or second.subagent,
    )


def _acting_for(workload: Principal, holder: Principal) -> Principal:
    """`holder` is a token's. The workload lends it no team or role."""
    # A user belongs to their client, so adding one to a token would make it someone else's.
    if workload.client and holder.client != workload.client:
        raise _mismatch("client", workload)
    return replace(
        holder,
        org=_agreed("org", workload, holder),
        agent=_agreed("agent", workload, holder),
        instance=_agreed("instance", workload, holder),
        subagent=workload.subagent or holder.subagent,
        workload=workload.workload,
    )


def _agreed(name: str, workload: Principal, holder: Principal) -> str:
    ours: str = getattr(workload, name)
    theirs: str = getattr(holder, name)
    if ours and theirs and ours != theirs:
        raise _mismatch(name, workload)
    return ours or theirs


def _mismatch(name: str, workload: Principal) -> Unauthenticated:
    return Unauthenticated(
        f"the token's {name} is not that of the workload {workload.workload}",
        reason="WORKLOAD_MISMATCH",
        metadata={"field": name},
    )


class CallerVerifier:
    """Makes one principal of everything that a call proves."""

    def __init__(self, tokens: TokenVerifier, rules: Sequence[WorkloadMapping] = ()) -> None:
        self._tokens = tokens
        self._has_rules = bool(rules)
        self._mapped = functools.lru_cache(_REMEMBERED_WORKLOADS)(
            functools.partial(_by_first_rule, rules)
        )

    async def verify(self, token: str, workload_token: str = "", peer: str = "") -> Principal:
        workloads = [self._mapped(peer, "")] if peer else []
        if workload_token:
            workloads.append(self._account(await self._workload_token(workload_token)))
        if not token:
            return _alone(workloads)
        verified = await self._tokens.check(token)
        holder = verified.principal
        if holder.workload:
            return _alone([*workloads, self._account(holder)])
        if workloads:
            return _acting_for(functools.reduce(_proven_twice, workloads), holder)
        if self._has_rules and not verified.issuer.without_workload:
            raise Unauthenticated(
                "this token counts only from a known workload: send a client certificate, "
                f"or a service-account token in `{WORKLOAD_TOKEN_HEADER}`",
                reason="NO_WORKLOAD",
            )
        return holder

    async def close(self) -> None:
        await self._tokens.close()

    async def _workload_token(self, token: str) -> Principal:
        try:
            account = await self._tokens.verify(token)
        except Unauthenticated as refusal:
            message = f"{WORKLOAD_TOKEN_HEADER}: {refusal.message}"
            raise Unauthenticated(message, reason="BAD_WORKLOAD_ID") from None
        if not account.workload:
            message = f"{WORKLOAD_TOKEN_HEADER}: the token is not a service account's"
            raise Unauthenticated(message, reason="BAD_WORKLOAD_ID")
        return account

    def _account(self, account: Principal) -> Principal:
        return replace(self._mapped(account.workload, account.instance), claims=account.claims)


def _alone(workloads: Sequence[Principal]) -> Principal:
    if not workloads:
        raise no_token()
    workload = functools.reduce(_proven_twice, workloads)
    if not workload.org:
        message = f"{workload.workload} serves any org, so it must send a token that names one"
        raise Unauthenticated(message, reason="NO_TOKEN")
    return workload
