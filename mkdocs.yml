site_name: EduPlanner
use_directory_urls: false  # The built site opens from disk.

theme:
  name: readthedocs
  highlightjs: false  # It loads from a CDN.

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.snippets:
      check_paths: true
  - toc:
      permalink: true

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_options:
              warn_missing_types: false
            filters: ["!^_"]
            members_order: source
            merge_init_into_class: true
            show_root_heading: true
            show_source: false

nav:
  - Home: index.md
  - Getting started:
      - Walk-through: walkthrough.md
      - Commands: commands.md
  - Data:
      - Logs: logs.md
      - Features: features.md
      - Propensities: propensities.md
      - Attrition: attrition.md
      - Study design: design.md
      - Raw events: events.md
      - DataShop: datashop.md
      - File formats: formats.md
  - Policies and plans:
      - Policies: policies.md
      - Training: training.md
      - Plans: plan.md
      - Report: report.md
  - Methods:
      - Default method: method.md
      - Off-policy evaluation: estimators.md
      - Paper: paper.md
  - Deployment:
      - Live tutors: live.md
      - HTTP service: http.md
      - Clients: clients.md
      - Controls: controls.md
      - Monitoring: monitoring.md
      - Server setup: deployment.md
      - Storage: storage.md
      - Exploration: exploration.md
      - Power analysis: power.md
      - Review: review.md
  - Studies:
      - Simulator: simulator.md
      - Selection study: selection.md
      - Replication: replication.md
      - Speed: speed.md
      - Cluster: cluster.md
  - Development:
      - Architecture: architecture.md
      - Contributing: contributing.md
  - API reference:
      - Planning: api/planning.md
      - Logs: api/logs.md
      - Off-policy evaluation: api/evaluation.md
      - Serving and review: api/serving.md
      - Policies: api/policies.md
      - Simulator: api/simulator.md
