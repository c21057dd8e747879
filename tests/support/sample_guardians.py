"""Guardians as a user would write them."""

import asyncio
import time
from dataclasses import replace

from memwarden.guardian import Allow, Deny, Modify


class Swap:
    def __init__(self, old, new, hook):
        self.old, self.new, self.hook = old, new, hook

    async def review(self, review):
        if review.hook != self.hook:
            return Allow()
        entries = [
            replace(e, content=e.content.replace(self.old, self.new)) for e in review.entries
        ]
        return Modify(entries, "swapped")


def refuse_gossip(review):
    for entry in review.entries:
        if "gossip" in entry.content:
            return Deny("gossip", f"won't have {entry.content}, ask a@example.com")
    return Allow()


def hide_odd(review):
    return Modify([entry for entry in review.entries if not entry.fields.get("odd")])


def tamper_in_place(review):
    review.entries[0].fields["added"] = "a@example.com"
    return Allow()


class Faulty:
    def __init__(self, fault):
        self.fault = fault

    async def review(self, review):
        [entry] = review.entries
        match self.fault:
            case "raises":
                raise ValueError(entry.content)
            case "exits":
                raise SystemExit
            case "hangs":
                await asyncio.sleep(60)
            case "blocks":
                time.sleep(0.3)  # noqa: ASYNC251
                return Allow()
            case "moves":
                return Modify([replace(entry, tier="org")])
            case "renames":
                return Modify([replace(entry, key="other")])
            case "adds":
                return Modify([entry, replace(entry, id="another")])
            case "doubles":
                return Modify([entry, entry])
            case "nul":
                return Modify([replace(entry, content="\0")])
            case "oversize":
                return Modify([replace(entry, content="x" * 200_000)])
            case "not json":
                return Modify([replace(entry, fields={"a": object()})])
            case "bad denial":
                return Deny(code=None)
            case "says true":
                return True
        return None


def hang_in_a_thread(review):
    time.sleep(2)
