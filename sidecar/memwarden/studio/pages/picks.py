"""The values that a person picks where items disagree, as the form in picks.html sends them."""

from memwarden.studio.visit import Visit


def picks(visit: Visit) -> dict[str, str]:
    return {name: value for name, value in visit.query.items() if name.startswith("pick-")}
