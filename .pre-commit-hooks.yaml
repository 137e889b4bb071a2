# A mistake often spans files, so each hook checks the whole topology and not only the files that changed. Set `args` to
# the files or folders that hold it.

- id: leveret-check
  name: leveret check
  description: Find mistakes in a RabbitMQ topology. The first run builds leveret from source.
  language: python
  entry: leveret check
  args: [.]
  files: \.(json|ya?ml)$
  pass_filenames: false

- id: leveret-check-system
  name: leveret check
  description: Find mistakes in a RabbitMQ topology, with the leveret that is on the PATH.
  language: system
  entry: leveret check
  args: [.]
  files: \.(json|ya?ml)$
  pass_filenames: false
