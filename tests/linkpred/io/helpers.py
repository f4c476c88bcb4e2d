import io

from linkpred.io import read_edges


def read_text(contents, file_name="edges", **options):
    file = io.BytesIO(contents if isinstance(contents, bytes) else contents.encode())
    file.name = file_name
    return read_edges(file, **options)


def list_edges(table):
    return list(zip(table.ids.values[table.source].tolist(), table.ids.values[table.target].tolist(), strict=True))


def format_biogrid(format_name, rows):
    """Each row is two BioGRID ids, then optionally the evidence and two taxon ids. Gene 7 has the symbol Abc7."""
    header = "#BioGRID Interaction ID\tEntrez Gene Interactor A" if format_name != "mitab" else "#ID Interactor A\tB"
    width = {"tab2": 24, "tab3": 37, "mitab": 15}[format_name]
    lines = [header + "\tMore on Interactor A" * (width - 2)]
    for a, b, *details in rows:
        evidence, *taxon_ids = details or ("physical", 559292, 559292)
        if format_name == "mitab":
            cells = [f"entrez gene/locuslink:9{a}|GRID:{a}", f"entrez gene/locuslink:9{b}"]  # the old and the new form
            cells += [f"entrez gene/locuslink:Abc{a % 100}", f"biogrid:{b}|entrez gene/locuslink:Abc{b % 100}|x:y"]
            cells += [*"---", '"Doe J (2005)"', "-", *(f"taxid:{taxon_id}" for taxon_id in taxon_ids)]
            cells += [f'psi-mi:"MI:0"({"direct" if evidence == "physical" else "additive genetic"} interaction)']
        else:
            cells = [1, f"9{a}", f"9{b}", a, b, *"--", f"Abc{a % 100}", f"Abc{b % 100}", '"5', *"--", evidence, *"--"]
            cells += taxon_ids
        lines.append("\t".join(map(str, cells + ["-"] * (width - len(cells)))))
    return "\n".join(lines) + "\n"
