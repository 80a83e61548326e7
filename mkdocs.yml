site_name: qbjax
use_directory_urls: false  # so that site/index.html works without a server
theme:
  name: mkdocs
  highlightjs: false  # it would be loaded from another host
  navigation_depth: 3
hooks: [docs/hooks.py]
exclude_docs: |
  /hooks.py
  __pycache__/
validation:
  links: {anchors: warn, unrecognized_links: warn}
  nav: {omitted_files: ignore}
markdown_extensions:
  - toc:
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}}  # anchors as a git host makes them
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: google
            docstring_options:
              returns_multiple_items: false
              returns_named_value: false
              warn_unknown_params: false  # one entry may describe several parameters
              warn_missing_types: false
            docstring_section_style: list
            extensions: ["docs/hooks.py:PlainDocstrings"]
            filters: ["!^_", "^__call__$"]
            heading_level: 3
            members_order: source
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_source: false

nav:
  - Home: README.md
  - Tutorial:
      - Your own simulator: start.md
      - A new bound: tutorial.md
  - How-to:
      - plugins.md
      - libraries.md
      - claims.md
      - tail.md
      - falsify.md
      - reports.md
      - records.md
      - Deployment: deployment.md
      - devices.md
  - Reference:
      - studies.md
      - Bounds: bounds.md
      - files.md
      - api.md
      - CHANGELOG.md
  - Method:
      - verdicts.md
      - mixing.md
      - precision.md
      - Findings: findings.md
      - performance.md
      - methods.md
      - architecture.md
