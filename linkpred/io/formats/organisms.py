"""Organism names, as users give them and as BioGRID's file names write them."""

import re
from collections.abc import Sequence

from linkpred.runtime.errors import InputError

# Common name: (BioGRID's name, NCBI taxon ids...)
_MODEL_ORGANISMS = {
    "human": ("Homo sapiens", 9606),
    "mouse": ("Mus musculus", 10090),
    "rat": ("Rattus norvegicus", 10116),
    "cow": ("Bos taurus", 9913),
    "zebrafish": ("Danio rerio", 7955),
    "fly": ("Drosophila melanogaster", 7227),
    "worm": ("Caenorhabditis elegans", 6239),
    "yeast": ("Saccharomyces cerevisiae", 559292, 4932),
    "fission yeast": ("Schizosaccharomyces pombe", 284812, 4896),
    "arabidopsis": ("Arabidopsis thaliana", 3702),
}


def parse_organism_name(file_name: str) -> str:
    """Return the organism in a name such as BIOGRID-ORGANISM-Homo_sapiens-3.1.84.tab2.txt, or "" for other names."""
    match = re.search(r"BIOGRID-ORGANISM-([A-Za-z].*)-(?:\d+\.\d+\.\d+|LATEST)\b", file_name)
    return match[1] if match else ""


def matches_organism(file_name: str, organism: str | int) -> bool:
    """Return whether the file belongs to ``organism``. A species also matches its strains, which follow its name."""
    return _normalize_name(parse_organism_name(file_name)).startswith(_normalize_name(_find_organism(organism)[0]))


def select_file(location: str, file_names: Sequence[str], organism: str | int | None) -> str:
    """Return the one file of ``organism``, or raise InputError with the organisms that ``location`` holds."""
    matches = [name for name in file_names if organism is not None and matches_organism(name, organism)]
    matches = [
        name for name in matches if _normalize_name(parse_organism_name(name)) == _normalize_name(organism)
    ] or matches
    if len(matches) == 1:
        return matches[0]
    problem = "several organisms" if matches or organism is None else f"no organism {organism!r}"
    listing = ", ".join(sorted(map(parse_organism_name, matches or file_names)))
    raise InputError(f"{location} holds {problem}. Set the organism option to one of: {listing}.")


def get_taxon_ids(organism: str | int) -> list[str]:
    """Return the taxon ids of ``organism``, or an empty list for an unknown name."""
    return list(map(str, _find_organism(organism)[1:]))


def format_taxon(taxon_id: str) -> str:
    name = _find_organism(taxon_id)[0]
    return taxon_id if name == taxon_id else f"{taxon_id} ({name})"


def _find_organism(organism: str | int) -> tuple[str | int, ...]:
    key = _normalize_name(organism)
    for common_name, entry in _MODEL_ORGANISMS.items():
        if key in map(_normalize_name, (common_name, *entry)) or key.startswith(_normalize_name(entry[0])):
            return entry
    return (organism, organism) if str(organism).isdecimal() else (organism,)


def _normalize_name(name: object) -> str:
    return "".join(f"{word} " for word in re.findall(r"[^\W_]+", str(name).lower())) or "?"
