name: nothing
description: Stands for caching and for logging in to a registry.
runs:
  using: composite
  steps:
    - shell: bash
      run: "true"
