"""The report's tables of ratings."""

from mctg.reporting.columns import Column, tabulate
from mctg.reporting.results import Results
from mctg.reporting.table import Table

_SHARES = (
    Column("Texts", "texts", 0, share=False),
    Column("Natural", "natural"),
    Column("Accuracy", "accuracy"),
    Column("Joint", "joint_accuracy"),
    Column("Natural and right", "natural_and_right"),
    Column("Judge's accuracy", "accuracy_by_judge"),
    Column("Scorer's natural", "natural_by_scorer"),
)
_AGREEMENT = (
    Column("Texts", "texts", 0, share=False),
    Column("Shared", "shared_texts", 0, share=False),
    Column("Between raters", "between_raters"),
    Column("Alpha", "alpha", 2, share=False),
    Column("With the judge", "with_judge"),
    Column("Kappa", "kappa", 2, share=False),
)
_AGREEMENT_CAPTION = (
    "Agreement is in %. Between raters it is over the shared texts, which two or more of them "
    "rated. Krippendorff's alpha and Cohen's kappa correct the share on their left for chance: 0 "
    "is chance and 1 is full agreement. For natural, the judge is the scorer of that name."
)


def rating_tables(results: Results) -> list[Table]:
    if not (ratings := results.rated):
        return []
    caption = (
        f"Rated blind by {', '.join(ratings['raters'])}. Shares are in %, and brackets hold a 95% "
        "interval for the choice of texts, not of raters. The judge and the scorer are measured "
        "on the same texts."
    )
    tables = []
    for dataset in dict.fromkeys(row["dataset"] for row in ratings["rows"]):
        shares = [
            ([row["method"], row["side"]], row)
            for row in ratings["rows"]
            if row["dataset"] == dataset
        ]
        agreement = [
            ([row["aspect"] or "natural"], row)
            for row in ratings["agreement"]
            if row["dataset"] == dataset
        ]
        tables += [
            tabulate(f"{dataset}, ratings", ["Method", "Side"], _SHARES, shares, caption),
            tabulate(
                f"{dataset}, agreement of ratings",
                ["Question"],
                _AGREEMENT,
                agreement,
                _AGREEMENT_CAPTION,
            ),
        ]
    return tables
