"""The closed list of reasons why a check is inconclusive."""

from enum import Enum


class Reason(Enum):
    """Snapshots and the audits' summaries quote these values, so they must not change."""

    # Nothing ran, on purpose.
    UNVERIFIED = "the test asks for nothing to run"
    UNCHANGED = "the IR is known to be right"
    EXPECTS_AN_ERROR = "the test expects an error"
    ILL_FORMED_ON_PURPOSE = "the test uses ill-formed IR on purpose"

    # There is nothing to compare with.
    NO_REFERENCE = "the framework cannot capture or run it"
    RANDOM = "random"
    UNINITIALISED = "uninitialised memory"
    NO_INPUTS = "its inputs cannot be made"
    NO_FUNCTION = "it has no function whose results can be compared"
    NO_RESULT = "the call gave no module that can be checked"

    # The outputs were compared, and that settles nothing.
    TIES = "the order of ties is unspecified"
    DRIFT = "every op is right, and their rounding adds up to more than the tolerance"
    NONFINITE_INPUTS = "the inputs hold NaN or infinities, which TVM does not promise to propagate"
    WEAK = "wrong outputs would have matched too"

    # This machine or this TVM cannot run it.
    UNAVAILABLE = "this TVM, or the plugin, lacks what the check needs"
    NO_DEVICE = "no target here can run it"
    MISSING_FUNCTION = "it calls a function that this TVM lacks"
    OTHER_DEVICE = "it is for another device"
    TOO_LARGE = "it is too large or too slow"

    # The module before some passes cannot serve as the reference.
    ILL_FORMED = "the module before is ill formed"
    DOES_NOT_RUN = "the module before does not run"
    UNDEFINED = "the result of the module before is undefined"
    NEEDS_THE_PASSES = "the build cannot do without the pass"
    OUT_OF_ORDER = "the build cannot start from what the pass has lowered"
    UNFINISHED = "the schedule does not build, and may be unfinished or for another device"
    OTHER_PARAMETERS = "the new inputs cannot be derived from the old"

    # These apply to a function other than the one that the test's inputs are for.
    NOT_THE_ENTRY = "the inputs are for another function"
    NEW_FUNCTION = "it is new, so there is nothing to compare it with"
    NO_VERDICT = "its result cannot be judged"
    GRADIENTS_OF_OTHER_VALUES = "it returns the gradients of values that are not parameters"
    GRADIENTS_OF_UNKNOWN_VALUES = "it does not say whose gradients it returns"
    NO_SCALAR_RESULT = "the function has no finite scalar result on these inputs"
    NOISY_DIFFERENCES = "rounding hides its differences"
