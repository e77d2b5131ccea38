site_name: Latentia
site_description: Expectation-maximization for models with hidden variables
site_dir: build/site
use_directory_urls: false  # so that the site can be read from disk

hooks: [docs/hooks.py]
exclude_docs: hooks.py

theme:
  name: readthedocs
  navigation_depth: 2
  highlightjs: false  # it would come from the network

nav:
  - index.md
  - Tutorials:
      - tutorial.md
      - customers.md
      - papers.md
      - series.md
  - Guides:
      - tables.md
      - gaussians.md
      - more-mixtures.md
      - cells.md
      - embeddings.md
      - factor-analysis.md
      - items.md
      - regression.md
      - repeated-measures.md
      - hidden-markov-models.md
      - switching.md
      - state-spaces.md
      - time.md
      - your-own-model.md
      - your-own-family.md
      - constraints.md
      - troubleshooting.md
      - reports.md
      - large-data.md
      - coming-from.md
  - Reference:
      - command-line.md
      - api.md
      - reading-files.md
      - columns.md
      - best-fit.md
      - inference.md
      - saved-models.md
      - em.md
      - benchmarks.md
      - architecture.md
      - new-model.md

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - toc:
      permalink: true
  - attr_list
  - pymdownx.highlight:
      noclasses: true
  - pymdownx.superfences
  - pymdownx.arithmatex:
      generic: true

extra_css:
  - style.css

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
