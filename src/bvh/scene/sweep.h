/* ---- The boxes of an instance in the key frames of its scene ----
 *
 * Between two of them the blended box must hold the instance, which may turn, and have other key frames, as may its
 * tree. So the instance is bounded at each of those times, and at more while it turns. From one such sample to the
 * next, a point strays from a straight line by at most an eighth of its acceleration times the square of the step. Both
 * boxes are then widened by the most that any sample sticks out of their blend. */
#ifndef TBVHI_SCENE_SWEEP_H
#define TBVHI_SCENE_SWEEP_H

#include "../api.h"
#include "../../format.h"
#include "../base/scalar.h"
#include "../base/bounds.h"
#include "../tree/block.h"
#include "../tree/kind_instances.h"
#include "../tree/node.h"
#include "../tree/pose.h"
#include "../tree/tree.h"
#include "outline.h"

/* A scene gets a key frame for each turn by the first angle, and a sample for each by the second. */
#define TBVHI_TURN_PER_FRAME 0.55
#define TBVHI_TURN_PER_SAMPLE 0.2
/* Each key frame costs a scene all its nodes again, so it has at most this many. */
#define TBVHI_MAX_SCENE_FRAMES 17u

/* The length of a vector whose components are all 1, rounded up. */
#define TBVHI_ROOT_3 1.7321

/* The angle that an instance turns in the whole time, at its fastest. */
static double tbvhi_turn_rate(const tbvhi_pose *poses, const tbvhi_instance_slot *slot) {
    const uint32_t steps = tbvhi_pose_count(slot) - 1;
    float angle = 0.0f;
    for (uint32_t i = 0; i < steps; i++) angle = tbvhi_maxf(angle, poses[tbvhi_first_pose(slot) + i].angle);
    return 2.0 * angle * steps;
}

/* The key frames that suit a moving instance: its own, and evenly more between them if it turns. */
static uint32_t tbvhi_frames_wanted(const tbvhi_pose *poses, const tbvhi_instance_slot *slot) {
    const uint32_t steps = tbvhi_pose_count(slot) - 1;
    return steps * (1 + (uint32_t)(tbvhi_turn_rate(poses, slot) / steps / TBVHI_TURN_PER_FRAME)) + 1;
}

/* The greatest speed of a corner of a tree's outline. */
static double tbvhi_outline_speed(const tbvh_bvh *tree) {
    const uint32_t frames = tbvhi_frame_count(tree->block.header);
    double step = 0;
    for (uint32_t frame = 1; frame < frames; frame++) {
        tbvhi_node buffers[2];
        const tbvhi_node *before = tbvhi_read_frame(tree, 0, frame - 1, &buffers[0]),
                         *after = tbvhi_read_frame(tree, 0, frame, &buffers[1]);
        for (unsigned child = 0; child < tree->layout->width; child++)
            for (unsigned row = 0; row < 6 && !tbvhi_bounds_is_empty(tbvhi_child_bounds(after, child)) &&
                                   after->links[child] != TBVHI_NO_CHILD;
                 row++)
                step = fmax(step, fabs((double)after->planes[row][child] - before->planes[row][child]));
    }
    return TBVHI_ROOT_3 * step * (frames - 1);
}

typedef struct tbvhi_mover {
    const tbvh_bvh *tree;
    const tbvhi_outline *outline; /* of a tree that does not move */
    const tbvhi_instance_slot *slot;
    const tbvhi_pose *poses;
    double slack; /* for tbvhi_instance_box */
    double turn_rate, acceleration;
    double error[3]; /* what rounding the time and the translation can add, on each axis */
} tbvhi_mover;

/* A bound on how much the scale of `pose`, less that of `other`, can stretch a vector: its largest sum of a row. */
static double tbvhi_stretch(const tbvhi_pose *pose, const tbvhi_pose *other) {
    double most = 0;
    for (unsigned i = 0; i < 3; i++) {
        double sum = fabs((double)pose->diagonal[i] - other->diagonal[i]);
        for (unsigned j = 1; j < 3; j++) sum += fabs((double)pose->shear[(i + j) % 3] - other->shear[(i + j) % 3]);
        most = fmax(most, sum);
    }
    return most;
}

/* Fills in the last three members. A point of the tree is at T + R S p, and all four of those change. */
static void tbvhi_measure_motion(tbvhi_mover *mover, double tree_speed) {
    const tbvhi_pose none = {{0, 0, 0, 0}, {0, 0, 0}, 0, {0, 0, 0, 0}, {0, 0, 0, 0}};
    const uint32_t steps = tbvhi_pose_count(mover->slot) - 1;
    double scale = 0, scale_rate = 0, shifts[3] = {0, 0, 0};
    for (uint32_t i = 0; i < steps; i++) {
        const tbvhi_pose *pose = &mover->poses[tbvhi_first_pose(mover->slot) + i];
        scale = fmax(scale, fmax(tbvhi_stretch(pose, &none), tbvhi_stretch(pose + 1, &none)));
        scale_rate = fmax(scale_rate, tbvhi_stretch(pose, pose + 1) * steps);
        for (unsigned axis = 0; axis < 3; axis++) {
            const double from = pose[0].translation[axis], to = pose[1].translation[axis];
            shifts[axis] = fmax(shifts[axis], fmax(fabs(from), fabs(to)) + fabs(to - from) * steps);
        }
    }
    for (size_t i = 0; i < 12 && steps == 0; i++) scale += i % 4 < 3 ? fabsf(mover->slot->transform[i]) : 0.0f;
    const double reach = TBVHI_ROOT_3 * mover->tree->block.header->magnitude,
                 turn = tbvhi_turn_rate(mover->poses, mover->slot);
    const double inner_speed = scale_rate * reach + scale * tree_speed;
    mover->turn_rate = turn;
    mover->acceleration = turn * turn * scale * reach + 2 * turn * inner_speed + 2 * scale_rate * tree_speed;
    for (unsigned axis = 0; axis < 3; axis++)
        mover->error[axis] = TBVHI_PAD * (shifts[axis] + (1 + turn) * scale * reach + inner_speed);
}

static tbvh_box tbvhi_box_when(const tbvhi_mover *mover, double time) {
    float transform[12];
    memcpy(transform, mover->slot->transform, sizeof transform);
    if (mover->slot->poses) {
        const tbvhi_pose pose = tbvhi_pose_at(mover->poses, mover->slot, (float)time);
        tbvhi_pose_transform(&pose, transform);
    }
    if (!mover->tree->block.header->key_frames)
        return tbvhi_instance_box(mover->tree, transform, mover->outline, mover->slack);
    tbvhi_outline outline;
    tbvhi_make_outline(mover->tree, (float)time, &outline);
    return tbvhi_instance_box(mover->tree, transform, &outline, mover->slack);
}

/* The first of so many evenly spaced key frames that comes clearly after a time. */
static double tbvhi_next_key_time(double time, uint32_t key_frames) {
    return key_frames < 2 ? 1 : (floor(time * (key_frames - 1) + TBVHI_ROUNDING) + 1) / (key_frames - 1);
}

/* Gives how far the instance sticks out below and above the blend of two boxes, which it has at the times `from` and
 * `to`. */
static void tbvhi_measure_overhang(const tbvhi_mover *mover, const tbvh_box ends[2], double from, double to,
                                   double overhang[2][3]) {
    double longest_step = 0;
    memset(overhang, 0, 2 * sizeof *overhang);
    for (double time = from; time < to;) {
        double next = fmin(tbvhi_next_key_time(time, tbvhi_pose_count(mover->slot)),
                           tbvhi_next_key_time(time, mover->tree->block.header->key_frames));
        next = fmin(fmin(next, to), time + TBVHI_TURN_PER_SAMPLE / (mover->turn_rate + FLT_MIN));
        longest_step = fmax(longest_step, next - time);
        time = next;
        if (time >= to) break;
        const tbvh_box box = tbvhi_box_when(mover, time);
        const double share = (time - from) / (to - from);
        for (unsigned axis = 0; axis < 3; axis++) {
            overhang[0][axis] =
                fmax(overhang[0][axis], ends[0].lo[axis] * (1 - share) + ends[1].lo[axis] * share - box.lo[axis]);
            overhang[1][axis] =
                fmax(overhang[1][axis], box.hi[axis] - ends[0].hi[axis] * (1 - share) - ends[1].hi[axis] * share);
        }
    }
    for (unsigned i = 0; i < 6; i++)
        overhang[i / 3][i % 3] += mover->acceleration * longest_step * longest_step / 8 + mover->error[i % 3];
}

/* Gives the instance a box for each of its scene's key frames. */
static void tbvhi_sweep_instance(const tbvhi_mover *mover, uint32_t frames, tbvh_box *boxes) {
    for (uint32_t frame = 0; frame < frames; frame++) boxes[frame] = tbvhi_box_when(mover, frame / (frames - 1.0));
    if (!tbvhi_box_is_usable(boxes)) return;
    double before[2][3] = {{0, 0, 0}, {0, 0, 0}}, after[2][3];
    for (uint32_t frame = 0; frame < frames; frame++) {
        if (frame + 1 < frames)
            tbvhi_measure_overhang(mover, boxes + frame, frame / (frames - 1.0), (frame + 1) / (frames - 1.0), after);
        for (unsigned axis = 0; axis < 3; axis++) {
            boxes[frame].lo[axis] = tbvhi_saturate(boxes[frame].lo[axis] - fmax(before[0][axis], after[0][axis]));
            boxes[frame].hi[axis] = tbvhi_saturate(boxes[frame].hi[axis] + fmax(before[1][axis], after[1][axis]));
        }
        memcpy(before, after, sizeof before);
    }
}

#endif
