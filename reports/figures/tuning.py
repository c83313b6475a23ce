"""How accuracy depends on each key of a grid."""

from collections.abc import Iterator

from matplotlib.artist import Artist

from acmap.reports.figures.style import Picture, finish, looks, new_figure, plain_log_ticks, shown_names
from acmap.reports.naming import value_order
from acmap.reports.pivot import Grid
from acmap.reports.tuning import Search, searches
from acmap.support.names import show_value


def sensitivities(grid: Grid) -> Iterator[Picture]:
    by_key: dict[tuple[str, str], list[Search]] = {}
    for search in searches(grid):
        for key in search.keys if search.best.cell.results else ():
            by_key.setdefault((search.place, key), []).append(search)
    return (_sensitivity(grid, key, found) for (_, key), found in by_key.items())


def _sensitivity(grid: Grid, key: str, found: list[Search]) -> Picture:
    images = "validation" if found[0].is_validation else "test"
    figure = new_figure(f"Sensitivity to {key}, on {images} images", grid, found[0].best.cell.run)
    axes, names = figure.subplots(), [search.name for search in found]
    named = {
        f"{name} #{n}" if names.count(name) > 1 else name: s
        for n, (name, s) in enumerate(zip(names, found, strict=True), 1)
    }
    values = sorted((point.trial.grid[key] for search in found for point in search.along(key)), key=value_order)
    is_numeric = all(type(value) in (int, float) for value in values)
    ticks = list(dict.fromkeys(map(show_value, values)))
    legend: dict[str, Artist] = {}
    runs = {name: search.best.cell.run for name, search in named.items()}
    shown = shown_names(grid, runs)
    for name, look in looks(grid, runs).items():
        points = [point for point in named[name].along(key) if point.cell.results]
        x = [p.trial.grid[key] if is_numeric else ticks.index(show_value(p.trial.grid[key])) for p in points]
        finals = [point.cell.summary("final") for point in points]
        means = [final.mean or 0 for final in finals]
        axes.errorbar(x, means, [final.std or 0 for final in finals], color=look["color"], fmt="none", alpha=0.5)
        legend[shown[name]] = axes.plot(x, means, markersize=6, linewidth=1.3, **look)[0]
    if not is_numeric:
        axes.set_xticks(range(len(ticks)), ticks)
    elif 0 < 8 * values[0] <= values[-1]:
        axes.set_xscale("log")
        plain_log_ticks(axes.xaxis)
    axes.set(xlabel=key, ylabel="Final accuracy (%)")
    finish(figure, axes, legend)
    caption = "Any other keys of the grid are at their best values. Bars are one standard deviation over seeds."
    return Picture("sensitivity", f"{key} {found[0].place}", caption, figure)
