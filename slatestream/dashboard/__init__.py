"""The live dashboard, the dashboard of a running replay, and the replay report."""

lazy from slatestream.dashboard.live import Dashboard
lazy from slatestream.dashboard.replaying import ReplayDashboard
lazy from slatestream.dashboard.report import write_report

__all__ = ["Dashboard", "ReplayDashboard", "write_report"]
