"""What is in deploy/: the Helm chart, on a real Kubernetes control plane, and the systemd unit."""

from collections.abc import Callable

from harness.check import Check, Context
from harness.suites.deploy import scaling, secured, systemd, values
from harness.suites.deploy.control_plane import programs


def checks() -> list[Check]:
    chart: dict[str, Callable[[Context], None]] = {
        "lint": values.lint,
        "packaged": values.packaged,
        "no-zone": values.no_zone,
        "secured": secured.cluster,
        "rolling-upgrade": secured.rolling_upgrade,
        "growth": scaling.growth,
        "shrinking": scaling.shrinking,
        "voters": scaling.voters,
        "replaced-stateful-set": scaling.replaced_stateful_set,
    }
    unit: dict[str, Callable[[Context], None]] = {
        "unit": systemd.unit,
        "service": systemd.service,
        "bad-settings": systemd.bad_settings,
    }
    return [
        Check(f"deploy/chart/{name}", run, needs=[programs], seconds=420, ottla_only=True)
        for name, run in chart.items()
    ] + [Check(f"deploy/systemd/{name}", run, ottla_only=True) for name, run in unit.items()]
