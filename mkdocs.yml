site_name: stickbreak
site_description: Bayesian nonparametrics for Python
site_dir: build/site
use_directory_urls: false  # so that the site opens from disk
exclude_docs: |
  *.py
  __pycache__/
hooks: [docs/hooks.py]

theme:
  name: readthedocs
  highlightjs: false  # it would come from another host
  navigation_depth: 3

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.highlight: {noclasses: true}
  - pymdownx.superfences

extra_css: [site.css]

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            force_inspection: true  # some docstrings are put together at import
            docstring_style: numpy
            docstring_options: {warnings: false}
            docstring_section_style: list
            filters: ["!^_", "!_$", "!^set_.*_request$"]
            heading_level: 3
            inherited_members: true
            merge_init_into_class: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false

nav:
  - Which model: index.md
  - Guide:
      - From coins to mixtures: guide/bayes.md
      - The restaurant and the buffet: guide/infinite.md
      - Hierarchies and limits: guide/hierarchies.md
  - Worked analyses:
      - Customers: analyses/customers.md
      - Texts: analyses/texts.md
      - A sensor: analyses/sensor.md
  - Models:
      - Mixtures: mixtures.md
      - Mixed tables and gaps: tables.md
      - Embeddings: embeddings.md
      - Levels and stability: levels.md
      - The posterior: posterior.md
      - Grouped mixtures: grouped.md
      - Communities in networks: networks.md
      - Species sampling: species.md
      - Topics: topics.md
      - Sequences: sequences.md
      - Diarization: diarization.md
      - DP-means: small-variance.md
      - Latent features: features.md
      - Gaussian processes: gaussian-processes.md
      - Regression: regression.md
      - Graphical models: graphical-models.md
  - Use:
      - The command: command.md
      - Files: files.md
      - Reports and drift: reports.md
      - Summaries and plots: plots.md
      - Large data and long fits: scaling.md
      - Streams: streams.md
      - GPUs: gpu.md
      - From other libraries: coming-from.md
  - Reference:
      - API: api.md
      - Size limits: limits.md
      - Families: families.md
      - Random processes: processes.md
      - Models and objectives:
          - Overview: objectives/index.md
          - Mixtures: objectives/mixtures.md
          - Topics: objectives/topics.md
          - Sequences: objectives/sequences.md
          - Regression: objectives/regression.md
      - How a mixture is fitted: method.md
      - Architecture: architecture.md
      - Benchmarks:
          - Overview: benchmarks/index.md
          - Mixtures: benchmarks/mixtures.md
          - Topics: benchmarks/topics.md
          - Sequences: benchmarks/sequences.md
          - Regression: benchmarks/regression.md
