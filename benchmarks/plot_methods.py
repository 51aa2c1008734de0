"""Draws docs/figures/methods.png from the table in docs/results.md."""

from pathlib import Path

from matplotlib.figure import Figure

DOCS = Path(__file__).parent.parent / "docs"
CORPORA = "Yelp", "Amazon"
# In points, for the labels that would otherwise cover one another.
OFFSETS = {
    "yelp-fill-pretrained": (5, -7),
    "yelp-emb2emb": (-6, -3),
    "yelp-fgim-bart-addition": (-6, -3),
    "yelp": (-6, -3),
    "yelp-baseline": (-6, -3),
    "GenericBART": (-6, -8),
    "DIRR": (-6, -10),
    "SST (0.7, 0.5)": (5, -10),
    "amazon-fgim": (-6, -3),
    "amazon-emb2emb-modified": (4, 5),
    "amazon-fgim-bart-gating": (4, -10),
}


def main() -> None:
    lines = (DOCS / "results.md").read_text(encoding="utf-8").splitlines()
    rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines if line[:2] == "| "]
    figure = Figure(figsize=(12, 5), layout="constrained")
    for corpus, axes in zip(CORPORA, figure.subplots(1, 2), strict=True):
        for row in (dict(zip(rows[0], row, strict=True)) for row in rows if row[0] == corpus):
            if not row["ref_bleu"] or "--beams" in row["System"]:
                continue
            ours, name = row["System"].startswith("`"), row["System"].strip("`")
            point, colour = (
                (float(row["ref_bleu"]), float(row["acc_domain"])),
                "C0" if ours else "0.45",
            )
            axes.plot(*point, "o" if ours else "x", color=colour)
            offset = OFFSETS.get(name, (5, 3))
            axes.annotate(
                "sst" if name == corpus.lower() else name.removeprefix(f"{corpus.lower()}-"),
                point,
                xytext=offset,
                textcoords="offset points",
                ha="left" if offset[0] > 0 else "right",
                color=colour,
                fontsize=9,
            )
        axes.set_xlim(right=axes.get_xlim()[1] + 5)
        axes.set(title=corpus, xlabel="ref_bleu (content)", ylabel="acc_domain (style)")
    figure.suptitle("sst-jax's presets (blue dots) and published systems (grey crosses)")
    figure.savefig(DOCS / "figures/methods.png", dpi=100)


if __name__ == "__main__":
    main()
