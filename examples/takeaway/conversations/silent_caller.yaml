needs: idle
summary: {outcome: no_order, note: The caller went quiet.}
turns:
  - caller: Hold on, let me find the menu.
    model: Take your time.

  - wait: true
    model: Are you still there?
    expect:
      says: still there
      ended: false

  - wait: true
    expect:
      ended: true
