"""From a model to IR, and to the outputs that the IR should give.

A frontend calls one of TVM's importers, and runs the same model in its own framework. Read
`interface` first: it says what every frontend provides. `graph` is an optional second interface,
which lets diagnosis name the first wrong op. `choosing` finds the frontend for a model.

Each framework has a package of its own, and none of those imports another.
"""
