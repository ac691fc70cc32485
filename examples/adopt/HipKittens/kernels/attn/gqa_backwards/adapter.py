import tk_kernel_bkwd
import tk_kernel_bkwd_prep


def backward(q, k, v, o, do, lse, dq, dk, dv, delta, dq_sums):
    tk_kernel_bkwd_prep.dispatch_prep(o, do, delta)
    tk_kernel_bkwd.dispatch_bwd_combined(q, k, v, do, dq_sums, dk, dv, lse, delta)
    tk_kernel_bkwd_prep.dispatch_dq_shuffle(dq_sums, dq)
