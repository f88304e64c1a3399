"""Import the plans that people already have, and export a board."""

from swarm.plans.exporter import export_jsonl, export_mermaid
from swarm.plans.form import PlanError
from swarm.plans.importer import ImportReport, import_plan
from swarm.plans.sources import FORMATS

__all__ = ["FORMATS", "ImportReport", "PlanError", "export_jsonl", "export_mermaid", "import_plan"]
