/* ----  ---- */
#ifndef TBVHI_GEOMETRY_SWEEP_H
#define TBVHI_GEOMETRY_SWEEP_H

#endif
