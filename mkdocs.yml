site_name: mlxgp_pymc
site_description: Gaussian processes that know rules and relations, on PyMC
use_directory_urls: false
exclude_docs: |
  *.py
  __pycache__/

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections]

hooks: [docs/home.py, docs/mathml.py]

nav:
  - Home: index.md
  - Guides:
      - mlxgp.md
      - switching.md
      - rules.md
      - reading.md
      - mrgp.md
      - em-or-mcmc.md
      - cross-validation.md
      - saving.md
      - coming-from.md
      - case-studies.md
  - Reference:
      - api.md
      - inference.md
      - maths-mlxgp.md
      - maths-mrgp.md
      - limits.md
      - troubleshooting.md
      - accuracy.md
      - benchmarks.md
      - architecture.md

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            docstring_options: { warn_unknown_params: false, warn_missing_types: false }
            docstring_section_style: list
            filters: ["!^_"]
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false

markdown_extensions:
  - admonition
  - pymdownx.arithmatex: { generic: true }
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: { permalink: true }
