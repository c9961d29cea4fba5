/* ----  ---- */
#ifndef TBVHI_GEOMETRY_COLLIDE_H
#define TBVHI_GEOMETRY_COLLIDE_H

#endif
