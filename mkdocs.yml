site_name: ciflow
repo_url: !ENV [CIFLOW_REPO_URL, null]
strict: true
hooks: [tools/mkdocs_hooks.py]
theme: readthedocs
markdown_extensions: [{ toc: { permalink: true } }]
validation: { anchors: warn, omitted_files: warn, unrecognized_links: warn }

nav:
  - ciflow: index.md
  - Audit the tests you have:
      - Tutorial: tutorials/audit.md
      - audit.md
  - Check one kernel:
      - Tutorial: tutorials/pytorch.md
      - check.md
      - tolerances.md
  - Run a suite:
      - Tutorial: tutorials/wgsl.md
      - adapters.md
      - wgsl.md
      - ops.md
      - own-ops.md
      - backends.md
      - speed.md
      - models.md
  - Read the results:
      - failures.md
      - reports.md
  - Generate the CI:
      - Tutorial: tutorials/pytest.md
      - matrix.md
      - own-tests.md
      - workflows.md
      - runners.md
      - porting.md
  - Reference:
      - keys.md
      - options.md
      - results.md
      - changelog.md
  - About:
      - findings.md
      - benchmarks.md
      - platforms.md
      - architecture.md
      - contributing.md
