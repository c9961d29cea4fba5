/* ---- The limits that OpenCL C has built in ---- */
/* @rename FLT_MIN=TBVHI_FLT_MIN FLT_MAX=TBVHI_FLT_MAX INT_MAX=TBVHI_INT_MAX INFINITY=TBVHI_INFINITY */

#define TBVHI_FLT_MIN 0x1p-126f
#define TBVHI_FLT_MAX 3.402823466e38f
#define TBVHI_INT_MAX 0x7fffffff
#define TBVHI_INFINITY as_float(0x7f800000u)
