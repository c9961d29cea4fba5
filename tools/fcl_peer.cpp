/* Times tbvh_collide and tbvh_closest_pair against FCL on one thread, and checks that the answers agree:
 *
 *     fcl_peer [MESH | ball]...
 *
 * A mesh meets a copy of itself, turned at random about its centre and shifted. "ball" is a dense, bumpy one. FCL gets
 * each kind of box that it has for a query under a rotation, in doubles, and the ratio is against its fastest. */
#include "tiny_bvh.h"

#include <fcl/fcl.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <ctime>
#include <memory>
#include <random>
#include <stdexcept>
#include <string>
#include <vector>

/* These come last, as one of their macros is a name in FCL. */
extern "C" {
#include "support/load/load.h"
#include "support/scene.h"
}

namespace {

using Vector = Eigen::Vector3d;
using Pose = Eigen::Matrix<float, 3, 4, Eigen::RowMajor>;
using Model = std::shared_ptr<fcl::CollisionGeometryd>;
using Pairs = std::vector<std::pair<uint32_t, uint32_t>>;

const int POSES = 16, ROUNDS = 3, BALL_RINGS = 256;
/* A near miss is this share of the diagonal from touching. */
const double NEAR_MISS = 0.002;
/* FCL takes a rotation's transpose for its inverse, which floats make true only to about this share of the diagonal. */
const double DISTANCE_TOLERANCE = 1e-5;
/* For the same reason, and because its triangle test rounds, it may differ in this share of the pairs. */
const double PAIR_TOLERANCE = 1e-3;

struct Mesh {
    std::vector<Eigen::Vector3f> vertices;
    std::vector<uint32_t> indices;
    Eigen::AlignedBox3d bounds;

    /* Leaves out a triangle without area, which only FCL would find. */
    void add(uint32_t a, uint32_t b, uint32_t c) {
        const Vector p = vertices[a].cast<double>(), q = vertices[b].cast<double>(), r = vertices[c].cast<double>();
        if (!((q - p).cross(r - p).squaredNorm() > 0)) return;
        indices.insert(indices.end(), {a, b, c});
        bounds.extend(p).extend(q).extend(r);
    }
};

Mesh bumpy_ball() {
    Mesh mesh;
    const uint32_t around = 2 * BALL_RINGS;
    for (uint32_t i = 0; i < (BALL_RINGS + 1) * around; i++) {
        const uint32_t ring = i / around;
        const double down = M_PI * ring / BALL_RINGS, turn = 2 * M_PI * (i % around) / around;
        const double ring_radius = ring == BALL_RINGS ? 0 : std::sin(down);
        const Vector on(ring_radius * std::cos(turn), std::cos(down), ring_radius * std::sin(turn));
        mesh.vertices.emplace_back((on * (1 + 0.1 * (on * 11).array().sin().prod())).cast<float>());
    }
    for (uint32_t i = 0; i < BALL_RINGS * around; i++) {
        const uint32_t next = i - i % around + (i + 1) % around;
        mesh.add(i, next, i + around);
        mesh.add(next, next + around, i + around);
    }
    return mesh;
}

Mesh load_mesh(const std::string &name) {
    if (name == "ball") return bumpy_ball();
    scene file;
    if (!scene_load(name.c_str(), &file)) throw std::runtime_error(name + ": " + file.error);
    Mesh mesh;
    for (size_t i = 0; i < file.vertex_count; i++)
        mesh.vertices.emplace_back(file.vertices[i].x, file.vertices[i].y, file.vertices[i].z);
    for (size_t i = 0; i < 3 * file.triangle_count; i += 3)
        mesh.add(file.indices[i], file.indices[i + 1], file.indices[i + 2]);
    scene_free(&file);
    return mesh;
}

void require(tbvh_status status) {
    if (status != TBVH_OK) throw std::runtime_error(tbvh_status_text(status));
}

template <typename Box> Model fcl_model(const Mesh &mesh) {
    std::vector<Vector> vertices;
    std::vector<fcl::Triangle> triangles;
    for (const Eigen::Vector3f &vertex : mesh.vertices) vertices.emplace_back(vertex.cast<double>());
    for (size_t i = 0; i < mesh.indices.size(); i += 3)
        triangles.emplace_back(mesh.indices[i], mesh.indices[i + 1], mesh.indices[i + 2]);
    const auto model = std::make_shared<fcl::BVHModel<Box>>();
    model->beginModel();
    model->addSubModel(vertices, triangles);
    model->endModel();
    return model;
}

fcl::Transform3d fcl_pose(const Pose &pose) {
    fcl::Transform3d transform = fcl::Transform3d::Identity();
    transform.affine() = pose.cast<double>();
    return transform;
}

/* What one side found in one pose. */
struct Answer {
    Pairs pairs;
    double distance = 0;
};

enum Query { ALL_PAIRS, ANY_PAIR, DISTANCE };

double thread_seconds() {
    timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

/* Each of these two times the library's call alone, and adds that to `seconds`. */
Answer ask_ours(const tbvh_bvh *bvh, Query kind, const Pose &pose, double &seconds) {
    static std::vector<tbvh_pair> pairs(1 << 22);
    tbvh_query query = {};
    query.stop_at_first = kind == ANY_PAIR;
    tbvh_point points[2] = {};
    size_t count = 0;
    seconds -= thread_seconds();
    require(kind == DISTANCE ? tbvh_closest_pair(bvh, bvh, pose.data(), INFINITY, points, &query)
                             : tbvh_collide(bvh, bvh, pose.data(), pairs.data(), pairs.size(), &count, &query));
    seconds += thread_seconds();
    Answer answer;
    answer.distance = points[0].distance;
    for (size_t i = 0; i < count; i++) answer.pairs.emplace_back(pairs.at(i).first.prim, pairs.at(i).second.prim);
    return answer;
}

Answer ask_fcl(const Model &model, Query kind, const Pose &pose, double &seconds) {
    static fcl::CollisionResultd contacts;
    const fcl::Transform3d still = fcl::Transform3d::Identity(), moved = fcl_pose(pose);
    fcl::DistanceResultd nearest;
    Answer answer;
    contacts.clear();
    seconds -= thread_seconds();
    if (kind == DISTANCE)
        answer.distance = fcl::distance(model.get(), still, model.get(), moved, fcl::DistanceRequestd(true), nearest);
    else
        fcl::collide(model.get(), still, model.get(), moved, fcl::CollisionRequestd(kind == ANY_PAIR ? 1 : SIZE_MAX),
                     contacts);
    seconds += thread_seconds();
    for (size_t i = 0; i < contacts.numContacts(); i++)
        answer.pairs.emplace_back(contacts.getContact(i).b1, contacts.getContact(i).b2);
    std::sort(answer.pairs.begin(), answer.pairs.end());
    return answer;
}

struct Workload {
    const char *name;
    Query kind;
    double least_shift, most_shift; /* as shares of the diagonal */
    bool is_near_miss;              /* whether the copy then comes back until it nearly touches */
};

std::vector<Pose> make_poses(const Mesh &mesh, const tbvh_bvh *bvh, const Workload &work) {
    std::mt19937 random(1);
    std::normal_distribution<double> normal;
    const double diagonal = mesh.bounds.diagonal().norm();
    std::vector<Pose> poses(POSES);
    for (Pose &pose : poses) {
        const Eigen::Vector4d turn = Eigen::Vector4d::NullaryExpr([&] { return normal(random); });
        const Vector away = Vector::NullaryExpr([&] { return normal(random); }).normalized();
        const Eigen::Matrix3d rotation = Eigen::Quaterniond(turn.normalized()).toRotationMatrix();
        const double shift = std::uniform_real_distribution<double>(work.least_shift, work.most_shift)(random);
        const Vector offset = mesh.bounds.center() - rotation * mesh.bounds.center() + away * shift * diagonal;
        pose << rotation.cast<float>(), offset.cast<float>();
        for (double seconds = 0; work.is_near_miss;) {
            const double gap = ask_ours(bvh, DISTANCE, pose, seconds).distance;
            if (gap < NEAR_MISS * diagonal || away.dot(pose.col(3).cast<double>() - offset) < -2 * shift * diagonal)
                break;
            pose.col(3) -= (away * (gap - NEAR_MISS * diagonal / 2)).cast<float>();
        }
    }
    return poses;
}

size_t count_differences(const Answer &ours, const Answer &theirs, Query kind, double diagonal) {
    if (kind == DISTANCE) return std::abs(ours.distance - theirs.distance) > DISTANCE_TOLERANCE * diagonal;
    if (kind == ANY_PAIR) return ours.pairs.size() != theirs.pairs.size();
    Pairs different;
    std::set_symmetric_difference(ours.pairs.begin(), ours.pairs.end(), theirs.pairs.begin(), theirs.pairs.end(),
                                  std::back_inserter(different));
    return different.size();
}

struct Peer {
    const char *name;
    Model model;
    bool has_distance;
};

/* Prints a row, and returns whether the fastest peer agreed. The sides take turns, and each keeps its best round. */
bool compare(const Mesh &mesh, const tbvh_bvh *bvh, const std::vector<Peer> &peers, const Workload &work) {
    const std::vector<Pose> poses = make_poses(mesh, bvh, work);
    double our_best = INFINITY, their_best = INFINITY;
    size_t pairs = 0, differences = 0;
    const Peer *fastest = nullptr;
    for (int round = 0; round < ROUNDS; round++) {
        double seconds = 0;
        std::vector<Answer> ours;
        for (const Pose &pose : poses) ours.push_back(ask_ours(bvh, work.kind, pose, seconds));
        our_best = std::min(our_best, seconds);
        for (const Peer &peer : peers) {
            if (work.kind == DISTANCE && !peer.has_distance) continue;
            size_t found = 0, different = 0;
            seconds = 0;
            for (size_t i = 0; i < poses.size() && seconds < their_best; i++) {
                const Answer theirs = ask_fcl(peer.model, work.kind, poses[i], seconds);
                different += count_differences(ours[i], theirs, work.kind, mesh.bounds.diagonal().norm());
                found += ours[i].pairs.size();
            }
            if (seconds >= their_best) continue;
            their_best = seconds;
            fastest = &peer;
            pairs = found;
            differences = different;
        }
    }
    std::printf("  %-20s %10.1f %10.1f  %-7s %6.1f %9zu %7zu\n", work.name, 1e6 * our_best / POSES,
                1e6 * their_best / POSES, fastest->name, their_best / our_best, pairs, differences);
    return (double)differences <= PAIR_TOLERANCE * (double)pairs;
}

bool compare_on(const std::string &name) {
    const Mesh mesh = load_mesh(name);
    tbvh_mesh view = {};
    view.vertices = mesh.vertices.data();
    view.vertex_count = mesh.vertices.size();
    view.indices = mesh.indices.data();
    view.triangle_count = mesh.indices.size() / 3;
    tbvh_bvh *bvh = nullptr;
    require(tbvh_build(&view, nullptr, &bvh));
    const std::vector<Peer> peers = {{"OBBRSS", fcl_model<fcl::OBBRSSd>(mesh), true},
                                     {"OBB", fcl_model<fcl::OBBd>(mesh), false},
                                     {"RSS", fcl_model<fcl::RSSd>(mesh), true},
                                     {"kIOS", fcl_model<fcl::kIOSd>(mesh), true}};
    const Workload workloads[] = {{"all pairs", ALL_PAIRS, 0.1, 0.5, false},
                                  {"any pair", ANY_PAIR, 0.1, 0.5, false},
                                  {"pairs, near miss", ALL_PAIRS, 1.0, 1.5, true},
                                  {"distance", DISTANCE, 1.0, 1.5, false},
                                  {"distance, near miss", DISTANCE, 1.0, 1.5, true}};
    std::printf("%s: %zu triangles, %d poses\n  %-20s %10s %10s  %-7s %6s %9s %7s\n", name.c_str(), view.triangle_count,
                POSES, "", "ours, us", "FCL, us", "box", "ratio", "pairs", "differ");
    bool agrees = true;
    for (const Workload &work : workloads) agrees &= compare(mesh, bvh, peers, work);
    tbvh_free(bvh);
    return agrees;
}

} // namespace

int main(int argc, char **argv) try {
    bool agrees = argc > 1 || compare_on("ball");
    for (int i = 1; i < argc; i++) agrees &= compare_on(argv[i]);
    if (!agrees) std::fputs("The answers differ.\n", stderr);
    return agrees ? EXIT_SUCCESS : EXIT_FAILURE;
} catch (const std::exception &error) {
    std::fprintf(stderr, "%s\n", error.what());
    return EXIT_FAILURE;
}
