version: "2"

run:
  build-tags: [integration]

linters:
  default: standard
  enable:
    - copyloopvar
    - durationcheck
    - errorlint
    - misspell
    - nolintlint
    - unconvert
    - usestdlibvars
    - wastedassign
  disable:
    - govet # .ci/run runs go vet itself

formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/idemlock/idemlock]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
