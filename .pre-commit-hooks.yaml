- id: ciflow-render-check
  name: ciflow render --check
  description: Fails if the generated workflows, Dockerfiles and scripts no longer match matrix.toml.
  entry: ciflow render --check
  language: python
  pass_filenames: false
  # No list of files would do: [project] can move the generated ones, and a commit can delete one.
  always_run: true
