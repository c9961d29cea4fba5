/* Traces a few rays in a compute shader, on Vulkan's first device. From the folder of tiny_bvh.h:
 *     glslangValidator -V -Ishaders examples/minimal_vulkan.comp -o minimal_vulkan.spv
 *     cc -O2 -I. examples/minimal_vulkan.c -lvulkan -lm -pthread -o minimal_vulkan
 *     ./minimal_vulkan minimal_vulkan.spv */
#define TINY_BVH_IMPLEMENTATION
#include "tiny_bvh.h"
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <vulkan/vulkan.h>

enum { TREE_BINDING, RAY_BINDING, HIT_BINDING, BINDINGS }; /* as in the shader */
enum { RAYS = 3, GROUP_SIZE = 64, MAX_QUEUE_FAMILIES = 16 };

/* Declares one of Vulkan's structs, with its type set and all else zero. */
#define DESCRIBE(type, name, tag)                                                                                      \
    type name;                                                                                                         \
    memset(&(name), 0, sizeof(name));                                                                                  \
    (name).sType = VK_STRUCTURE_TYPE_##tag

#define CHECK(call) ((call) < VK_SUCCESS ? die(#call " failed") : (void)0)

static void die(const char *message) {
    fprintf(stderr, "%s\n", message);
    exit(1);
}

typedef struct gpu {
    VkInstance instance;
    VkPhysicalDevice physical;
    uint32_t family;
    VkDevice device;
} gpu;

static gpu open_gpu(void) {
    gpu g;
    DESCRIBE(VkInstanceCreateInfo, instance, INSTANCE_CREATE_INFO);
    CHECK(vkCreateInstance(&instance, NULL, &g.instance));
    uint32_t count = 1;
    CHECK(vkEnumeratePhysicalDevices(g.instance, &count, &g.physical));
    if (count == 0) die("Vulkan has no device");
    VkPhysicalDeviceProperties properties;
    vkGetPhysicalDeviceProperties(g.physical, &properties);
    printf("device: %s\n", properties.deviceName);

    VkQueueFamilyProperties families[MAX_QUEUE_FAMILIES];
    count = MAX_QUEUE_FAMILIES;
    vkGetPhysicalDeviceQueueFamilyProperties(g.physical, &count, families);
    g.family = 0;
    while (g.family < count && !(families[g.family].queueFlags & VK_QUEUE_COMPUTE_BIT)) g.family++;
    if (g.family == count) die("the device has no compute queue");

    const float priority = 1;
    DESCRIBE(VkDeviceQueueCreateInfo, queue, DEVICE_QUEUE_CREATE_INFO);
    queue.queueFamilyIndex = g.family;
    queue.queueCount = 1;
    queue.pQueuePriorities = &priority;
    DESCRIBE(VkDeviceCreateInfo, device, DEVICE_CREATE_INFO);
    device.queueCreateInfoCount = 1;
    device.pQueueCreateInfos = &queue;
    CHECK(vkCreateDevice(g.physical, &device, NULL, &g.device));
    return g;
}

/* The host can see these, which keeps the example short. For speed, copy the tree to device-local memory. */
typedef struct buffer {
    VkBuffer handle;
    VkDeviceMemory memory;
    void *bytes;
} buffer;

static buffer make_buffer(const gpu *g, size_t size) {
    buffer b;
    DESCRIBE(VkBufferCreateInfo, info, BUFFER_CREATE_INFO);
    info.size = size;
    info.usage = VK_BUFFER_USAGE_STORAGE_BUFFER_BIT;
    CHECK(vkCreateBuffer(g->device, &info, NULL, &b.handle));

    /* Vulkan promises a type of memory with these properties. */
    const VkMemoryPropertyFlags wanted = VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT;
    VkMemoryRequirements needs;
    VkPhysicalDeviceMemoryProperties memory;
    vkGetBufferMemoryRequirements(g->device, b.handle, &needs);
    vkGetPhysicalDeviceMemoryProperties(g->physical, &memory);
    uint32_t type = 0;
    while (!(needs.memoryTypeBits >> type & 1) || (memory.memoryTypes[type].propertyFlags & wanted) != wanted) type++;

    DESCRIBE(VkMemoryAllocateInfo, allocation, MEMORY_ALLOCATE_INFO);
    allocation.allocationSize = needs.size;
    allocation.memoryTypeIndex = type;
    CHECK(vkAllocateMemory(g->device, &allocation, NULL, &b.memory));
    CHECK(vkBindBufferMemory(g->device, b.handle, b.memory, 0));
    CHECK(vkMapMemory(g->device, b.memory, 0, VK_WHOLE_SIZE, 0, &b.bytes));
    return b;
}

/* A tree, or a whole instanced scene, is one buffer with each segment at its offset. */
static buffer upload(const gpu *g, const tbvh_bvh *bvh) {
    const buffer b = make_buffer(g, tbvh_device_size(bvh));
    tbvh_segment segment;
    for (size_t i = 0; tbvh_get_segment(bvh, i, &segment); i++)
        memcpy((char *)b.bytes + segment.offset, segment.bytes, segment.size);
    return b;
}

static VkShaderModule load_shader(const gpu *g, const char *path) {
    FILE *file = fopen(path, "rb");
    const long size = file && fseek(file, 0, SEEK_END) == 0 ? ftell(file) : 0;
    uint32_t *code = size > 0 ? (uint32_t *)malloc((size_t)size) : NULL;
    if (!code || fseek(file, 0, SEEK_SET) != 0 || fread(code, (size_t)size, 1, file) != 1)
        die("cannot read the shader");
    fclose(file);
    DESCRIBE(VkShaderModuleCreateInfo, info, SHADER_MODULE_CREATE_INFO);
    info.codeSize = (size_t)size;
    info.pCode = code;
    VkShaderModule shader;
    CHECK(vkCreateShaderModule(g->device, &info, NULL, &shader));
    free(code);
    return shader;
}

typedef struct program {
    VkDescriptorSetLayout set_layout;
    VkPipelineLayout layout;
    VkPipeline pipeline;
} program;

static program make_program(const gpu *g, const char *path) {
    program p;
    VkDescriptorSetLayoutBinding bindings[BINDINGS];
    for (uint32_t i = 0; i < BINDINGS; i++) {
        const VkDescriptorSetLayoutBinding binding = {i, VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, 1,
                                                      VK_SHADER_STAGE_COMPUTE_BIT, NULL};
        bindings[i] = binding;
    }
    DESCRIBE(VkDescriptorSetLayoutCreateInfo, set, DESCRIPTOR_SET_LAYOUT_CREATE_INFO);
    set.bindingCount = BINDINGS;
    set.pBindings = bindings;
    CHECK(vkCreateDescriptorSetLayout(g->device, &set, NULL, &p.set_layout));
    DESCRIBE(VkPipelineLayoutCreateInfo, layout, PIPELINE_LAYOUT_CREATE_INFO);
    layout.setLayoutCount = 1;
    layout.pSetLayouts = &p.set_layout;
    CHECK(vkCreatePipelineLayout(g->device, &layout, NULL, &p.layout));

    DESCRIBE(VkComputePipelineCreateInfo, pipeline, COMPUTE_PIPELINE_CREATE_INFO);
    pipeline.stage.sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO;
    pipeline.stage.stage = VK_SHADER_STAGE_COMPUTE_BIT;
    pipeline.stage.module = load_shader(g, path);
    pipeline.stage.pName = "main";
    pipeline.layout = p.layout;
    CHECK(vkCreateComputePipelines(g->device, VK_NULL_HANDLE, 1, &pipeline, NULL, &p.pipeline));
    vkDestroyShaderModule(g->device, pipeline.stage.module, NULL);
    return p;
}

/* The set lives until the caller destroys `pool`. */
static VkDescriptorSet describe_buffers(const gpu *g, const program *p, const buffer *buffers, VkDescriptorPool *pool) {
    const VkDescriptorPoolSize size = {VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, BINDINGS};
    DESCRIBE(VkDescriptorPoolCreateInfo, info, DESCRIPTOR_POOL_CREATE_INFO);
    info.maxSets = 1;
    info.poolSizeCount = 1;
    info.pPoolSizes = &size;
    CHECK(vkCreateDescriptorPool(g->device, &info, NULL, pool));
    DESCRIBE(VkDescriptorSetAllocateInfo, allocation, DESCRIPTOR_SET_ALLOCATE_INFO);
    allocation.descriptorPool = *pool;
    allocation.descriptorSetCount = 1;
    allocation.pSetLayouts = &p->set_layout;
    VkDescriptorSet set;
    CHECK(vkAllocateDescriptorSets(g->device, &allocation, &set));
    for (uint32_t i = 0; i < BINDINGS; i++) {
        const VkDescriptorBufferInfo whole = {buffers[i].handle, 0, VK_WHOLE_SIZE};
        DESCRIBE(VkWriteDescriptorSet, write, WRITE_DESCRIPTOR_SET);
        write.dstSet = set;
        write.dstBinding = i;
        write.descriptorCount = 1;
        write.descriptorType = VK_DESCRIPTOR_TYPE_STORAGE_BUFFER;
        write.pBufferInfo = &whole;
        vkUpdateDescriptorSets(g->device, 1, &write, 0, NULL);
    }
    return set;
}

static void record(VkCommandBuffer commands, const program *p, VkDescriptorSet set) {
    DESCRIBE(VkCommandBufferBeginInfo, begin, COMMAND_BUFFER_BEGIN_INFO);
    CHECK(vkBeginCommandBuffer(commands, &begin));
    vkCmdBindPipeline(commands, VK_PIPELINE_BIND_POINT_COMPUTE, p->pipeline);
    vkCmdBindDescriptorSets(commands, VK_PIPELINE_BIND_POINT_COMPUTE, p->layout, 0, 1, &set, 0, NULL);
    vkCmdDispatch(commands, (RAYS + GROUP_SIZE - 1) / GROUP_SIZE, 1, 1);
    DESCRIBE(VkMemoryBarrier, to_host, MEMORY_BARRIER);
    to_host.srcAccessMask = VK_ACCESS_SHADER_WRITE_BIT;
    to_host.dstAccessMask = VK_ACCESS_HOST_READ_BIT;
    vkCmdPipelineBarrier(commands, VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT, VK_PIPELINE_STAGE_HOST_BIT, 0, 1, &to_host, 0,
                         NULL, 0, NULL);
    CHECK(vkEndCommandBuffer(commands));
}

/* Runs the shader and waits for it. */
static void trace(const gpu *g, const program *p, const buffer *buffers) {
    VkCommandPool command_pool;
    DESCRIBE(VkCommandPoolCreateInfo, pool, COMMAND_POOL_CREATE_INFO);
    pool.queueFamilyIndex = g->family;
    CHECK(vkCreateCommandPool(g->device, &pool, NULL, &command_pool));
    VkCommandBuffer commands;
    DESCRIBE(VkCommandBufferAllocateInfo, allocation, COMMAND_BUFFER_ALLOCATE_INFO);
    allocation.commandPool = command_pool;
    allocation.commandBufferCount = 1;
    CHECK(vkAllocateCommandBuffers(g->device, &allocation, &commands));
    VkDescriptorPool descriptor_pool;
    record(commands, p, describe_buffers(g, p, buffers, &descriptor_pool));

    VkQueue queue;
    vkGetDeviceQueue(g->device, g->family, 0, &queue);
    DESCRIBE(VkSubmitInfo, submission, SUBMIT_INFO);
    submission.commandBufferCount = 1;
    submission.pCommandBuffers = &commands;
    CHECK(vkQueueSubmit(queue, 1, &submission, VK_NULL_HANDLE));
    CHECK(vkQueueWaitIdle(queue));
    vkDestroyDescriptorPool(g->device, descriptor_pool, NULL);
    vkDestroyCommandPool(g->device, command_pool, NULL);
}

static void release(const gpu *g, const program *p, const buffer *buffers) {
    for (int i = 0; i < BINDINGS; i++) {
        vkDestroyBuffer(g->device, buffers[i].handle, NULL);
        vkFreeMemory(g->device, buffers[i].memory, NULL);
    }
    vkDestroyPipeline(g->device, p->pipeline, NULL);
    vkDestroyPipelineLayout(g->device, p->layout, NULL);
    vkDestroyDescriptorSetLayout(g->device, p->set_layout, NULL);
    vkDestroyDevice(g->device, NULL);
    vkDestroyInstance(g->instance, NULL);
}

int main(int argc, char **argv) {
    if (argc != 2) die("usage: minimal_vulkan minimal_vulkan.spv");
    const float square[4][3] = {{0, 0, 2}, {1, 0, 2}, {1, 1, 2}, {0, 1, 2}};
    const uint32_t triangles[2][3] = {{0, 1, 2}, {0, 2, 3}};
    tbvh_mesh mesh;
    memset(&mesh, 0, sizeof mesh);
    mesh.vertices = square;
    mesh.vertex_count = 4;
    mesh.indices = triangles;
    mesh.triangle_count = 2;
    const tbvh_ray rays[RAYS] = {{{0.75f, 0.25f, 0}, 0, {0, 0, 1}, INFINITY}, /* origin, tmin, direction, tmax */
                                 {{0.25f, 0.75f, 1}, 0, {0, 0, 1}, INFINITY},
                                 {{1.25f, 0.75f, 0}, 0, {0, 0, 1}, INFINITY}};

    /* The tree is built on the CPU, in the layout that the shader was compiled for. */
    tbvh_options options;
    memset(&options, 0, sizeof options);
    options.layout = TBVH_LAYOUT_BVH2;
    tbvh_bvh *bvh = NULL;
    const tbvh_status built = tbvh_build(&mesh, &options, &bvh);
    if (built != TBVH_OK) die(tbvh_status_text(built));

    const gpu g = open_gpu();
    const program p = make_program(&g, argv[1]);
    buffer buffers[BINDINGS];
    buffers[TREE_BINDING] = upload(&g, bvh);
    buffers[RAY_BINDING] = make_buffer(&g, sizeof rays);
    buffers[HIT_BINDING] = make_buffer(&g, RAYS * sizeof(tbvh_hit));
    memcpy(buffers[RAY_BINDING].bytes, rays, sizeof rays);
    tbvh_free(bvh);

    trace(&g, &p, buffers);
    const tbvh_hit *hits = (const tbvh_hit *)buffers[HIT_BINDING].bytes;
    for (int i = 0; i < RAYS; i++) {
        if (hits[i].prim == TBVH_NONE)
            printf("ray %d: miss\n", i);
        else
            printf("ray %d: triangle %u at t = %g\n", i, (unsigned)hits[i].prim, hits[i].t);
    }
    release(&g, &p, buffers);
    return 0;
}
