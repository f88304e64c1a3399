# Read by Zensical, in `make docs`.
site_name: Swarm
site_dir: build/site
use_directory_urls: false  # so that the site can be read from the disk

theme:
  font: false
  features: [content.code.copy, navigation.sections]

markdown_extensions:
  - pymdownx.superfences
  - toc:
      permalink: true

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [systems]
          options:
            filters: public
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_if_no_docstring: true
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
            signature_crossrefs: true

validation:
  anchors: warn
  omitted_files: warn
  unrecognized_links: warn

nav:
  - index.md
  - tutorial.md
  - How to:
      - how-to/analyse-files.md
      - how-to/fix-a-pipeline.md
      - how-to/embed-texts.md
      - how-to/call-an-api.md
      - how-to/web-service.md
      - how-to/agent-with-steps.md
      - how-to/gpu-sweep.md
      - how-to/work-through-a-list.md
      - how-to/agents-overnight.md
  - Reference:
      - functions.md
      - reruns.md
      - chunks.md
      - commands.md
      - values.md
      - steps.md
      - board.md
      - backlogs.md
      - limits.md
      - schedules.md
      - workers.md
      - cli.md
      - landing.md
      - coding-agents.md
      - mcp.md
      - plans.md
      - messaging.md
      - governance.md
      - agents.md
      - agents-reference.md
      - dashboard.md
      - cluster.md
      - glossary.md
      - api.md
  - Background:
      - guarantees.md
      - format.md
      - benchmarks.md
      - architecture.md
