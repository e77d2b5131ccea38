site_name: Latentia
site_description: Expectation-maximization for models with hidden variables
site_dir: build/site
use_directory_urls: false  # so that the site can be read from disk

theme:
  name: readthedocs
  navigation_depth: 2

nav:
  - index.md
  - Using it:
      - command-line.md
      - reading-files.md
      - search.md
      - tables.md
      - customers.md
      - cells.md
      - embeddings.md
      - papers.md
      - inference.md
      - reports.md
      - saved-models.md
      - large-data.md
      - coming-from.md
  - More models:
      - more-mixtures.md
      - factor-analysis.md
      - items.md
      - regression.md
      - repeated-measures.md
      - hidden-markov-models.md
      - switching.md
      - time.md
      - constraints.md
      - state-spaces.md
      - your-own-family.md
      - your-own-model.md
  - Reference:
      - api.md
      - em.md
      - benchmarks.md
  - Contributing:
      - architecture.md
      - new-model.md

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - toc:
      permalink: true
  - pymdownx.arithmatex:
      generic: true

extra_css:
  - style.css

extra_javascript:
  - https://cdn.jsdelivr.net/npm/mathjax@3/es5/tex-mml-chtml.js

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_options:
              warn_missing_types: false
            docstring_section_style: list
            filters: ["!^_"]
            heading_level: 3
            inherited_members: true
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false
