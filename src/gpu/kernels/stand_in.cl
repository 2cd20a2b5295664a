// What a kernel finds out as it runs. See plans/stand_in.hpp.

/// Whether it is more than a stand-in.
FUNCTION bool given(Tensor t) { return t.data != 0; }

/// Whether an earlier launch has reported an error.
FUNCTION bool has_failed(Fault earlier) { return *earlier.status != 0; }
