"""`memwarden policy status` and `shadow`, which ask a running sidecar."""

from typing import Annotated

import typer
from typer import Argument, Option

from memwarden.cli import terminal
from memwarden.cli.audit import Agent, Since, Until
from memwarden.cli.connection import raw_connection
from memwarden.cli.items import Address, AsJson, Memory, Timeout


def status(address: Address = None, timeout: Timeout = 30, as_json: AsJson = False) -> None:
    """Show a running sidecar's policy revision and bundle, and how its guardians fare."""
    with raw_connection(address, timeout) as client:
        from google.protobuf.json_format import MessageToJson

        from memwarden.v1 import policy_pb2 as pb

        reply: pb.GetGateStatusResponse = client.ask("GetGateStatus", pb.GetGateStatusRequest())
    lines = [f"revision  {reply.policy_revision}", f"policies  {', '.join(reply.policies)}"]
    for bundle in reply.bundles:
        trust = "verified" if bundle.verified else "NOT verified"
        lines.append(f"bundle    {bundle.revision or '(no revision)'}, {trust}  {bundle.source}")
    for each in reply.guardians:
        health = "healthy" if each.healthy else f"UNHEALTHY ({each.last_problem})"
        lines.append(
            f"guardian  {each.name}: {health}, breaker {each.breaker}, "
            f"{terminal.counted(each.failures, 'failure')}, {each.failed_open:,} failed open"
        )
    lines += (f"PROBLEM   {line}" for line in reply.problem.splitlines())
    if as_json:
        print(
            MessageToJson(
                reply, preserving_proto_field_name=True, always_print_fields_with_no_presence=True
            )
        )
    else:
        print("\n".join(terminal.line(line.rstrip()) for line in lines))
    if reply.problem or not all(each.healthy for each in reply.guardians):
        raise typer.Exit(terminal.REFUSED)


def shadow(
    policy: Annotated[str | None, Argument(help="Only this policy.", show_default=False)] = None,
    since: Since = None,
    until: Until = None,
    memory: Memory = None,
    agent: Agent = None,
    address: Address = None,
    timeout: Annotated[float, Option(help="Seconds to wait for the counts.")] = 600,
    as_json: AsJson = False,
) -> None:
    """Count what shadow policies would have done, by default in the last day. For auditors."""
    with raw_connection(address, timeout) as client:
        from memwarden.cli import audit_io
        from memwarden.cli.audit_io import fail_on
        from memwarden.v1 import audit_pb2 as pb

        wanted = audit_io.selection(since, until, None, memory=memory, agent=agent)
        summary = client.ask("SummarizeAudit", pb.SummarizeAuditRequest(filter=wanted))
    audit_io.shadows(summary, policy, as_json=as_json)
    fail_on(summary.gaps)
