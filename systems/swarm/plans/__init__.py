"""Import the plans and lists that people already have, keep them in step, and export a board."""

from swarm.plans.exporter import export_csv, export_jsonl, export_mermaid
from swarm.plans.importer import import_plan
from swarm.plans.model import PlanError
from swarm.plans.syncing import sync_plan

__all__ = ["PlanError", "export_csv", "export_jsonl", "export_mermaid", "import_plan", "sync_plan"]
