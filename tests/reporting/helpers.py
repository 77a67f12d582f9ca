from mctg.reporting.results import Results

NASTY = r"=[a]|*b* </script><img src=x onerror=alert(1)> $\end{x}_%&#"


def with_figures(results, figures, extra=()):
    """The same run, with `figures(row)` laid over each row, since tiny models all score alike."""

    class Changed(Results):
        rows = tuple(row | figures(row) for row in results.rows)
        extra_measures = extra

    return Changed(results.manifest, results.runs, results.missing, ratings=results.ratings)
