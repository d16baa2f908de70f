"""Read a result aloud: where the experts change, how the rules fare, and what the data taught."""

from mlxgp_pymc.mlxgp.reports.boundaries import change_points
from mlxgp_pymc.mlxgp.reports.explanation import explain
from mlxgp_pymc.mlxgp.reports.pictures import plot_beliefs, plot_network
from mlxgp_pymc.mlxgp.reports.rules import rule_report

__all__ = ["change_points", "explain", "plot_beliefs", "plot_network", "rule_report"]
