"""The licences that model cards identify and link."""

import re
from dataclasses import dataclass


@dataclass(frozen=True)
class Licence:
    """An SPDX identifier, which in lower case is also the hub's, and the URI of the licence text."""

    spdx_id: str
    uri: str


_CREATIVE_COMMONS = "https://creativecommons.org"
LICENCES = (
    Licence("Apache-2.0", "https://www.apache.org/licenses/LICENSE-2.0"),
    Licence("MIT", "https://opensource.org/license/mit"),
    Licence("CC0-1.0", f"{_CREATIVE_COMMONS}/publicdomain/zero/1.0/"),
    Licence("CC-BY-3.0", f"{_CREATIVE_COMMONS}/licenses/by/3.0/"),
    Licence("CC-BY-4.0", f"{_CREATIVE_COMMONS}/licenses/by/4.0/"),
    Licence("CC-BY-SA-4.0", f"{_CREATIVE_COMMONS}/licenses/by-sa/4.0/"),
    Licence("CC-BY-NC-4.0", f"{_CREATIVE_COMMONS}/licenses/by-nc/4.0/"),
    Licence("CC-BY-NC-SA-4.0", f"{_CREATIVE_COMMONS}/licenses/by-nc-sa/4.0/"),
)


def find_licence(name: str) -> Licence | None:
    """Return the licence that `name` denotes, such as "CC BY 4.0" or "cc-by-4.0"."""
    identifier = re.sub(r"\s+", "-", name.strip()).lower()
    return next((licence for licence in LICENCES if licence.spdx_id.lower() == identifier), None)
