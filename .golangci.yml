version: "2"

run:
  allow-parallel-runners: true

linters:
  default: standard
  enable:
    - bidichk
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errorlint
    - forbidigo
    - gocritic
    - intrange
    - misspell
    - nolintlint
    - nosprintfhostport
    - revive
    - unconvert
    - usestdlibvars
    - wastedassign
  settings:
    depguard:
      rules:
        # These packages are pure: they have no clock, I/O or lock, and import nothing of the loop.
        pure:
          list-mode: strict
          files:
            - "**/reconcile/{app,haproxy,policy,regex,route}/*.go"
            - "**/reconcile/internal/{cli,desired,entry,guard,lazy,memory,observed,order,outlier,plan,serveropts,shares,sorted}/*.go"
            - "!$test"
          allow: [cmp$, context$, crypto/sha1$, crypto/sha256$, embed$, encoding/base64$, encoding/binary$, encoding/hex$, errors$, fmt$, hash/crc32$, iter$, maps$, math$, math/bits$, net/netip$, net/url$,
            path$, reflect$, regexp$, slices$, sort$, strconv$, strings$, time$, unicode$,
            github.com/pacer/pacer/reconcile/app$,
            github.com/pacer/pacer/reconcile/haproxy$,
            github.com/pacer/pacer/reconcile/policy$,
            github.com/pacer/pacer/reconcile/regex$,
            github.com/pacer/pacer/reconcile/route$,
            github.com/pacer/pacer/reconcile/internal/certs$,
            github.com/pacer/pacer/reconcile/internal/cli$,
            github.com/pacer/pacer/reconcile/internal/desired$,
            github.com/pacer/pacer/reconcile/internal/entry$,
            github.com/pacer/pacer/reconcile/internal/lazy$,
            github.com/pacer/pacer/reconcile/internal/memory$,
            github.com/pacer/pacer/reconcile/internal/observed$,
            github.com/pacer/pacer/reconcile/internal/order$,
            github.com/pacer/pacer/reconcile/internal/outlier$,
            github.com/pacer/pacer/reconcile/internal/plan$,
            github.com/pacer/pacer/reconcile/internal/serveropts$,
            github.com/pacer/pacer/reconcile/internal/shares$,
            github.com/pacer/pacer/reconcile/internal/sorted$]
    # What an import rule cannot see: the impure parts of the packages that the pure ones may import.
    forbidigo:
      analyze-types: true
      forbid:
        - pattern: ^(time\.(Now|Since|Until|Sleep|After|AfterFunc|Tick|New.*|Load.*|Local)|context\.(With.*|AfterFunc|Context\..*)|fmt\.(Print|Scan).*|print(ln)?|certs\.(Read|Stamp))$
          msg: this package is pure, so take the time or the data as an argument
    nolintlint:
      require-explanation: true
      require-specific: true
    revive:
      rules:
        - name: context-keys-type
        - name: error-naming
        - name: error-return
        - name: exported
        - name: indent-error-flow
        - name: package-comments
        - name: receiver-naming
        - name: superfluous-else
        - name: var-naming
  exclusions:
    presets:
      - std-error-handling
    rules:
      - path: _test\.go
        linters: [bodyclose, forbidigo]
      - path: ^reconcile/app/source\.go$
        text: context\.WithValue|ctx\.Value
        linters: [forbidigo]
      - path-except: ^reconcile/(app|haproxy|policy|regex|route|internal/(cli|desired|entry|guard|lazy|memory|observed|order|outlier|plan|serveropts|shares|sorted))/
        linters: [forbidigo]

formatters:
  enable:
    - gofmt
    - goimports

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
