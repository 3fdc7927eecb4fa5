"""Parsers of option values that several commands share."""

import re

import click


def parse_labels(context: click.Context, option: click.Parameter, text: str | None) -> list[int] | None:
    """Parse a list of label values such as "1-25,28"."""
    if text is None:
        return None
    labels: list[int] = []
    for item in text.split(","):
        match = re.fullmatch(r"\s*(\d{1,5})(?:-(\d{1,5}))?\s*", item)
        if not match or not (values := range(int(match[1]), int(match[2] or match[1]) + 1)):
            raise click.BadParameter(f"{text!r} is not a list of labels such as 3 or 1-25,28.")
        labels += values
    return labels


def parse_classes(
    context: click.Context, option: click.Parameter, texts: tuple[str, ...]
) -> dict[str, list[int]] | None:
    """Parse each NAME=VALUES of a repeated option. One text may hold several: "bone=1,3,disc=201-225"."""
    classes: dict[str, list[int]] = {}
    for item in (item for text in texts for item in re.split(r",(?=[^,]*=)", text)):
        name, _, labels = (field.strip() for field in item.rpartition("="))
        if not name or name in classes:
            raise click.BadParameter(f"{item!r} is not NAME=VALUES with a new name, such as disc=201-225.")
        classes[name] = parse_labels(context, option, labels) or []
    return classes or None
