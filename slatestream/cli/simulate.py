"""The `slatestream simulate` command."""

import sys
from contextlib import redirect_stdout
from typing import Annotated, Literal

from cyclopts import Parameter

from slatestream.cli import output
from slatestream.cli.output import Flag
from slatestream.cli.settings_options import NO_SETTINGS, SettingsOptions
lazy from slatestream.simulators import policies, simulation, tables
lazy from slatestream.simulators.model import add_working_directory_to_path
lazy from slatestream.simulators.world import WORLDS

_WORLD_OPTION = Parameter(group="Simulated site")


def simulate(
    *,
    policy: Annotated[list[str] | None, Parameter(negative=())] = None,
    ladder: Flag = False,
    visits: int = 20_000,
    runs: int = 1,
    k: Annotated[int, Parameter(name="-k")] = 10,
    new_user_visits: int = 5,
    shared_history: Flag = False,
    json: Flag = False,
    world: Annotated[Literal["default", "sparse", "shop"], _WORLD_OPTION] = "default",
    users: Annotated[int | None, _WORLD_OPTION] = None,
    items: Annotated[int | None, _WORLD_OPTION] = None,
    categories: Annotated[int | None, _WORLD_OPTION] = None,
    family_size: Annotated[int | None, _WORLD_OPTION] = None,
    family_correlation: Annotated[float | None, _WORLD_OPTION] = None,
    arrival_rate: Annotated[float | None, _WORLD_OPTION] = None,
    conversion_rate: Annotated[float | None, _WORLD_OPTION] = None,
    context_weight: Annotated[float | None, _WORLD_OPTION] = None,
    patience: Annotated[float | None, _WORLD_OPTION] = None,
    fatigue: Annotated[float | None, _WORLD_OPTION] = None,
    taste_half_life: Annotated[float | None, _WORLD_OPTION] = None,
    item_half_life: Annotated[float | None, _WORLD_OPTION] = None,
    settings: SettingsOptions = NO_SETTINGS,
) -> None:
    """Run the closed loop against simulated visitors.

    Parameters
    ----------
    policy
        Run this instead of the default policies; repeat it for more. One of default,
        river-personal, river-thompson, river-ucb, greedy, random, no-exploration, no-diversity,
        no-diffusion, no-context, purchase, revenue, a policy of --ladder, a reference model, or
        module:factory.
    ladder
        Run the Amazon Stream ablation: multinomial, submodular, adaptive, personal, diffusion.
    visits
        Slates that each policy serves in a run.
    runs
        Repeat with the next seeds, and compute the intervals over the runs.
    k
        Items on a slate.
    new_user_visits
        Also report this many of each visitor's first visits, as those of new users.
    shared_history
        Split the visitors among the policies, let all learn the same events, and score every
        policy's slate at each visit. Differences get narrow intervals, but exploration gets no
        credit.
    json
        Print the metrics as one JSON object.
    world
        The settings that the other options of the site override. sparse has 300 categories, few
        clicks per visitor, and a steady arrival of new visitors. shop has prices, purchases and
        devices.
    users
        Number of visitors who are active at any one time.
    items
        Number of items that are available at any one time.
    categories
        Number of categories.
    family_size
        Number of categories in a family, within which preferences are correlated.
    family_correlation
        Correlation between a visitor's preferences for two categories of one family.
    arrival_rate
        Probability that a visit is by a new visitor, who replaces a random active one.
    conversion_rate
        Purchases for each click on the median item. Above 0, items have prices.
    context_weight
        How much a visit's device changes its intents. A visitor's own preferences have 1.4.
    patience
        Position bias: each position is examined this many times as often as the one above it.
    fatigue
        Share of an item's attractiveness that is lost each time a visitor is shown it.
    taste_half_life
        Visits to the site after which a preference's autocorrelation is one half.
    item_half_life
        Visits to the site after which half of the items have been replaced.
    """
    world_options = {
        "users": users,
        "items": items,
        "categories": categories,
        "family_size": family_size,
        "family_correlation": family_correlation,
        "arrival_rate": arrival_rate,
        "conversion_rate": conversion_rate,
        "context_weight": context_weight,
        "patience": patience,
        "fatigue": fatigue,
        "taste_half_life": taste_half_life,
        "item_half_life": item_half_life,
    }
    world_overrides = {name: value for name, value in world_options.items() if value is not None}
    names = [
        *(policies.ABLATION_POLICIES if ladder else ()),
        *(policy or ()),
    ] or policies.DEFAULT_POLICIES
    add_working_directory_to_path(names)
    with redirect_stdout(sys.stderr), output.create_progress_bar() as bar:
        task = bar.add_task("Starting", total=1)
        result = simulation.simulate(
            names,
            visits=visits,
            runs=runs,
            k=k,
            new_user_visits=new_user_visits,
            shared_history=shared_history,
            world={**WORLDS[world], **world_overrides},
            settings=settings.get_overrides(),
            observer=lambda name, share: bar.update(task, description=name, completed=share),
        )
    if json:
        output.print_json(result.summary())
    else:
        heading = (
            f"Simulated: {visits:,} visits by {result.world['users']:,} visitors, "
            f"to slates of {k} from {result.world['items']:,} items "
            f"in {result.world['categories']:,} categories."
        )
        if rate := result.world["arrival_rate"]:
            heading += f" A new visitor replaces one of them at {100 * rate:g}% of visits."
        output.print_tables(heading, tables.build_simulation_tables(result, is_ablation=ladder))
