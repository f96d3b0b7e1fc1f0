"""A pytest plug-in: with CI=true, only missing hardware excuses a test."""

import os

import pytest

EXCUSE = "needs hardware"


def _fail_unless_excused(report):
    if os.environ.get("CI") != "true" or not report.skipped or hasattr(report, "wasxfail"):
        return report
    reason = report.longrepr[2].removeprefix("Skipped: ")
    if not reason.startswith(EXCUSE):
        report.outcome = "failed"
        report.longrepr = f"Skipped ({reason}), but with CI=true a reason must start '{EXCUSE}'."
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _fail_unless_excused((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _fail_unless_excused((yield))
