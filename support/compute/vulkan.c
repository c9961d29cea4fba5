/* Vulkan 1.0, with one queue, one command buffer and one set of descriptors, which all programs share. */
#include "compute.h"
#include "driver.h"
#include "spirv.h"
#include "support/macros.h"
#include "text.h"
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <vulkan/vulkan.h>

enum { MAX_DEVICES = 16, MAX_QUEUE_FAMILIES = 16, STAGING_SIZE = 8 << 20 };

#define MUST(call) must_succeed(call, #call)

/* Declares one of Vulkan's structs, with its type set and all else zero. */
#define DESCRIBE(type, name, tag)                                                                                      \
    type name;                                                                                                         \
    memset(&(name), 0, sizeof(name));                                                                                  \
    (name).sType = VK_STRUCTURE_TYPE_##tag

typedef struct vulkan_buffer {
    VkBuffer buffer;
    VkDeviceMemory memory;
} vulkan_buffer;

static struct {
    compute_language language;
    VkInstance instance;
    VkPhysicalDevice physical;
    VkPhysicalDeviceProperties properties;
    uint32_t family, timestamp_bits;
    VkDevice device;
    VkQueue queue;
    VkCommandPool command_pool;
    VkCommandBuffer commands;
    VkQueryPool marks; /* before the first run, and after each */
    VkDescriptorSetLayout set_layout;
    VkDescriptorPool descriptor_pool;
    VkDescriptorSet descriptors;
    VkPipelineLayout pipeline_layout;
    vulkan_buffer staging;
    void *staged; /* where the host sees `staging` */
} vk;

static bool skips_bounds_checks;

void compute_skip_bounds_checks(void) { skips_bounds_checks = true; }

static void must_succeed(VkResult result, const char *call) {
    if (result < VK_SUCCESS) compute_fail("%s: Vulkan error %d", call, (int)result);
}

/* ---- Commands ---- */

/* All that was recorded before this ends before anything after it starts, and the host can read what it wrote. */
static void record_barrier(void) {
    DESCRIBE(VkMemoryBarrier, barrier, MEMORY_BARRIER);
    barrier.srcAccessMask = VK_ACCESS_MEMORY_WRITE_BIT;
    barrier.dstAccessMask = VK_ACCESS_MEMORY_READ_BIT | VK_ACCESS_MEMORY_WRITE_BIT | VK_ACCESS_HOST_READ_BIT;
    vkCmdPipelineBarrier(vk.commands, VK_PIPELINE_STAGE_ALL_COMMANDS_BIT,
                         VK_PIPELINE_STAGE_ALL_COMMANDS_BIT | VK_PIPELINE_STAGE_HOST_BIT, 0, 1, &barrier, 0, NULL, 0,
                         NULL);
}

static void begin_commands(void) {
    DESCRIBE(VkCommandBufferBeginInfo, info, COMMAND_BUFFER_BEGIN_INFO);
    info.flags = VK_COMMAND_BUFFER_USAGE_ONE_TIME_SUBMIT_BIT;
    MUST(vkBeginCommandBuffer(vk.commands, &info));
}

static void finish_commands(void) {
    record_barrier();
    MUST(vkEndCommandBuffer(vk.commands));
    DESCRIBE(VkSubmitInfo, info, SUBMIT_INFO);
    info.commandBufferCount = 1;
    info.pCommandBuffers = &vk.commands;
    MUST(vkQueueSubmit(vk.queue, 1, &info, VK_NULL_HANDLE));
    MUST(vkQueueWaitIdle(vk.queue));
}

/* ---- Buffers ---- */

static uint32_t memory_type(uint32_t allowed, VkMemoryPropertyFlags needed) {
    VkPhysicalDeviceMemoryProperties memory;
    vkGetPhysicalDeviceMemoryProperties(vk.physical, &memory);
    for (uint32_t i = 0; i < memory.memoryTypeCount; i++)
        if ((allowed >> i & 1) && (memory.memoryTypes[i].propertyFlags & needed) == needed) return i;
    compute_fail("the Vulkan device has no memory with the properties 0x%x", needed);
}

static vulkan_buffer make_buffer(size_t size, VkMemoryPropertyFlags properties) {
    vulkan_buffer made;
    DESCRIBE(VkBufferCreateInfo, info, BUFFER_CREATE_INFO);
    info.size = size;
    info.usage =
        VK_BUFFER_USAGE_STORAGE_BUFFER_BIT | VK_BUFFER_USAGE_TRANSFER_SRC_BIT | VK_BUFFER_USAGE_TRANSFER_DST_BIT;
    MUST(vkCreateBuffer(vk.device, &info, NULL, &made.buffer));
    VkMemoryRequirements needs;
    vkGetBufferMemoryRequirements(vk.device, made.buffer, &needs);
    DESCRIBE(VkMemoryAllocateInfo, allocation, MEMORY_ALLOCATE_INFO);
    allocation.allocationSize = needs.size;
    allocation.memoryTypeIndex = memory_type(needs.memoryTypeBits, properties);
    MUST(vkAllocateMemory(vk.device, &allocation, NULL, &made.memory));
    MUST(vkBindBufferMemory(vk.device, made.buffer, made.memory, 0));
    return made;
}

static void destroy_buffer(const vulkan_buffer *b) {
    vkDestroyBuffer(vk.device, b->buffer, NULL);
    vkFreeMemory(vk.device, b->memory, NULL);
}

static void *new_buffer(size_t size) {
    vulkan_buffer *buffer = (vulkan_buffer *)compute_allocate(sizeof *buffer);
    *buffer = make_buffer(size, VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT);
    return buffer;
}

static void free_buffer(void *buffer) {
    destroy_buffer((const vulkan_buffer *)buffer);
    free(buffer);
}

static void copy(const vulkan_buffer *from, const vulkan_buffer *to, VkBufferCopy region) {
    begin_commands();
    vkCmdCopyBuffer(vk.commands, from->buffer, to->buffer, 1, &region);
    finish_commands();
}

static size_t next_piece(size_t left) { return left < STAGING_SIZE ? left : (size_t)STAGING_SIZE; }

static void write_buffer(void *buffer, size_t offset, const void *from, size_t size) {
    for (size_t done = 0; done < size; done += STAGING_SIZE) {
        const VkBufferCopy region = {0, offset + done, next_piece(size - done)};
        memcpy(vk.staged, (const char *)from + done, region.size);
        copy(&vk.staging, (const vulkan_buffer *)buffer, region);
    }
}

static void read_buffer(void *buffer, void *to, size_t size) {
    for (size_t done = 0; done < size; done += STAGING_SIZE) {
        const VkBufferCopy region = {done, 0, next_piece(size - done)};
        copy((const vulkan_buffer *)buffer, &vk.staging, region);
        memcpy((char *)to + done, vk.staged, region.size);
    }
}

/* ---- The device ---- */

static void choose_device(void) {
    static const VkPhysicalDeviceType best_first[] = {
        VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU, VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU,
        VK_PHYSICAL_DEVICE_TYPE_VIRTUAL_GPU, VK_PHYSICAL_DEVICE_TYPE_OTHER, VK_PHYSICAL_DEVICE_TYPE_CPU};
    VkPhysicalDevice devices[MAX_DEVICES];
    uint32_t count = MAX_DEVICES;
    MUST(vkEnumeratePhysicalDevices(vk.instance, &count, devices));
    for (size_t rank = 0; rank < COUNT(best_first); rank++) {
        for (uint32_t i = 0; i < count; i++) {
            vk.physical = devices[i];
            vkGetPhysicalDeviceProperties(vk.physical, &vk.properties);
            if (vk.properties.deviceType == best_first[rank]) return;
        }
    }
    compute_fail("Vulkan has no device");
}

static void choose_queue_family(void) {
    VkQueueFamilyProperties families[MAX_QUEUE_FAMILIES];
    uint32_t count = MAX_QUEUE_FAMILIES;
    vkGetPhysicalDeviceQueueFamilyProperties(vk.physical, &count, families);
    for (vk.family = 0; vk.family < count; vk.family++) {
        vk.timestamp_bits = families[vk.family].timestampValidBits;
        if ((families[vk.family].queueFlags & VK_QUEUE_COMPUTE_BIT) && vk.timestamp_bits) return;
    }
    compute_fail("%s has no compute queue with timestamps", vk.properties.deviceName);
}

static void make_queue(void) {
    const float priority = 1;
    DESCRIBE(VkDeviceQueueCreateInfo, queue, DEVICE_QUEUE_CREATE_INFO);
    queue.queueFamilyIndex = vk.family;
    queue.queueCount = 1;
    queue.pQueuePriorities = &priority;
    DESCRIBE(VkDeviceCreateInfo, device, DEVICE_CREATE_INFO);
    device.queueCreateInfoCount = 1;
    device.pQueueCreateInfos = &queue;
    const char *const extension = VK_EXT_PIPELINE_ROBUSTNESS_EXTENSION_NAME;
    DESCRIBE(VkPhysicalDevicePipelineRobustnessFeaturesEXT, features, PHYSICAL_DEVICE_PIPELINE_ROBUSTNESS_FEATURES_EXT);
    features.pipelineRobustness = VK_TRUE;
    if (skips_bounds_checks) {
        device.enabledExtensionCount = 1;
        device.ppEnabledExtensionNames = &extension;
        device.pNext = &features;
    }
    const VkResult result = vkCreateDevice(vk.physical, &device, NULL, &vk.device);
    if (result == VK_ERROR_EXTENSION_NOT_PRESENT) compute_fail("%s lacks %s", vk.properties.deviceName, extension);
    must_succeed(result, "vkCreateDevice");
    vkGetDeviceQueue(vk.device, vk.family, 0, &vk.queue);

    DESCRIBE(VkCommandPoolCreateInfo, pool, COMMAND_POOL_CREATE_INFO);
    pool.flags = VK_COMMAND_POOL_CREATE_RESET_COMMAND_BUFFER_BIT;
    pool.queueFamilyIndex = vk.family;
    MUST(vkCreateCommandPool(vk.device, &pool, NULL, &vk.command_pool));
    DESCRIBE(VkCommandBufferAllocateInfo, commands, COMMAND_BUFFER_ALLOCATE_INFO);
    commands.commandPool = vk.command_pool;
    commands.commandBufferCount = 1;
    MUST(vkAllocateCommandBuffers(vk.device, &commands, &vk.commands));

    DESCRIBE(VkQueryPoolCreateInfo, marks, QUERY_POOL_CREATE_INFO);
    marks.queryType = VK_QUERY_TYPE_TIMESTAMP;
    marks.queryCount = COMPUTE_MAX_RUNS + 1;
    MUST(vkCreateQueryPool(vk.device, &marks, NULL, &vk.marks));
}

static void make_layouts(void) {
    VkDescriptorSetLayoutBinding bindings[COMPUTE_BUFFERS];
    for (uint32_t i = 0; i < COMPUTE_BUFFERS; i++) {
        const VkDescriptorSetLayoutBinding binding = {i, VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, 1,
                                                      VK_SHADER_STAGE_COMPUTE_BIT, NULL};
        bindings[i] = binding;
    }
    DESCRIBE(VkDescriptorSetLayoutCreateInfo, set, DESCRIPTOR_SET_LAYOUT_CREATE_INFO);
    set.bindingCount = COMPUTE_BUFFERS;
    set.pBindings = bindings;
    MUST(vkCreateDescriptorSetLayout(vk.device, &set, NULL, &vk.set_layout));

    const VkPushConstantRange constants = {VK_SHADER_STAGE_COMPUTE_BIT, 0, sizeof(driver_constants)};
    DESCRIBE(VkPipelineLayoutCreateInfo, pipeline, PIPELINE_LAYOUT_CREATE_INFO);
    pipeline.setLayoutCount = 1;
    pipeline.pSetLayouts = &vk.set_layout;
    pipeline.pushConstantRangeCount = 1;
    pipeline.pPushConstantRanges = &constants;
    MUST(vkCreatePipelineLayout(vk.device, &pipeline, NULL, &vk.pipeline_layout));
}

static void make_descriptors(void) {
    const VkDescriptorPoolSize size = {VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, COMPUTE_BUFFERS};
    DESCRIBE(VkDescriptorPoolCreateInfo, pool, DESCRIPTOR_POOL_CREATE_INFO);
    pool.maxSets = 1;
    pool.poolSizeCount = 1;
    pool.pPoolSizes = &size;
    MUST(vkCreateDescriptorPool(vk.device, &pool, NULL, &vk.descriptor_pool));
    DESCRIBE(VkDescriptorSetAllocateInfo, set, DESCRIPTOR_SET_ALLOCATE_INFO);
    set.descriptorPool = vk.descriptor_pool;
    set.descriptorSetCount = 1;
    set.pSetLayouts = &vk.set_layout;
    MUST(vkAllocateDescriptorSets(vk.device, &set, &vk.descriptors));
}

static compute_device open_device(compute_language language) {
    vk.language = language;
    DESCRIBE(VkApplicationInfo, application, APPLICATION_INFO);
    application.apiVersion = skips_bounds_checks ? VK_API_VERSION_1_1 : VK_API_VERSION_1_0;
    DESCRIBE(VkInstanceCreateInfo, info, INSTANCE_CREATE_INFO);
    info.pApplicationInfo = &application;
    MUST(vkCreateInstance(&info, NULL, &vk.instance));
    choose_device();
    choose_queue_family();
    make_queue();
    make_layouts();
    make_descriptors();
    vk.staging = make_buffer(STAGING_SIZE, VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT |
                                               VK_MEMORY_PROPERTY_HOST_CACHED_BIT);
    MUST(vkMapMemory(vk.device, vk.staging.memory, 0, VK_WHOLE_SIZE, 0, &vk.staged));
    compute_device about = {"", vk.properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_CPU,
                            vk.properties.limits.maxStorageBufferRange};
    snprintf(about.name, sizeof about.name, "%s", vk.properties.deviceName);
    return about;
}

static void close_device(void) {
    destroy_buffer(&vk.staging);
    vkDestroyDescriptorPool(vk.device, vk.descriptor_pool, NULL);
    vkDestroyPipelineLayout(vk.device, vk.pipeline_layout, NULL);
    vkDestroyDescriptorSetLayout(vk.device, vk.set_layout, NULL);
    vkDestroyQueryPool(vk.device, vk.marks, NULL);
    vkDestroyCommandPool(vk.device, vk.command_pool, NULL);
    vkDestroyDevice(vk.device, NULL);
    vkDestroyInstance(vk.instance, NULL);
}

/* ---- Programs ---- */

static void *compile(const char *text, const char *options) {
    const blob code = spirv_compile(vk.language, text, options);
    DESCRIBE(VkShaderModuleCreateInfo, shader, SHADER_MODULE_CREATE_INFO);
    shader.codeSize = code.size;
    shader.pCode = (const uint32_t *)code.data;
    DESCRIBE(VkComputePipelineCreateInfo, info, COMPUTE_PIPELINE_CREATE_INFO);
    info.stage.sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO;
    info.stage.stage = VK_SHADER_STAGE_COMPUTE_BIT;
    info.stage.pName = "main";
    info.layout = vk.pipeline_layout;
    DESCRIBE(VkPipelineRobustnessCreateInfoEXT, robustness, PIPELINE_ROBUSTNESS_CREATE_INFO_EXT);
    robustness.storageBuffers = VK_PIPELINE_ROBUSTNESS_BUFFER_BEHAVIOR_DISABLED_EXT;
    if (skips_bounds_checks) info.pNext = &robustness;
    MUST(vkCreateShaderModule(vk.device, &shader, NULL, &info.stage.module));
    VkPipeline *pipeline = (VkPipeline *)compute_allocate(sizeof(VkPipeline));
    MUST(vkCreateComputePipelines(vk.device, VK_NULL_HANDLE, 1, &info, NULL, pipeline));
    vkDestroyShaderModule(vk.device, info.stage.module, NULL);
    free(code.data);
    return pipeline;
}

static void free_program(void *program) {
    vkDestroyPipeline(vk.device, *(VkPipeline *)program, NULL);
    free(program);
}

/* A binding that is not used gets the staging buffer, so that it does not keep one that was freed. */
static void bind_buffers(void *const buffers[COMPUTE_BUFFERS]) {
    for (uint32_t i = 0; i < COMPUTE_BUFFERS; i++) {
        const vulkan_buffer *bound = buffers[i] ? (const vulkan_buffer *)buffers[i] : &vk.staging;
        const VkDescriptorBufferInfo range = {bound->buffer, 0, VK_WHOLE_SIZE};
        DESCRIBE(VkWriteDescriptorSet, write, WRITE_DESCRIPTOR_SET);
        write.dstSet = vk.descriptors;
        write.dstBinding = i;
        write.descriptorCount = 1;
        write.descriptorType = VK_DESCRIPTOR_TYPE_STORAGE_BUFFER;
        write.pBufferInfo = &range;
        vkUpdateDescriptorSets(vk.device, 1, &write, 0, NULL);
    }
}

static void read_times(unsigned runs, double *seconds) {
    const uint64_t valid = UINT64_MAX >> (64 - vk.timestamp_bits);
    uint64_t ticks[COMPUTE_MAX_RUNS + 1];
    MUST(vkGetQueryPoolResults(vk.device, vk.marks, 0, runs + 1, sizeof ticks, ticks, sizeof ticks[0],
                               VK_QUERY_RESULT_64_BIT | VK_QUERY_RESULT_WAIT_BIT));
    for (unsigned i = 0; i < runs; i++)
        seconds[i] = 1e-9 * vk.properties.limits.timestampPeriod * (double)((ticks[i + 1] - ticks[i]) & valid);
}

static void run(const driver_launch *launch, unsigned runs, double *seconds) {
    bind_buffers(launch->buffers);
    begin_commands();
    vkCmdResetQueryPool(vk.commands, vk.marks, 0, runs + 1);
    vkCmdBindPipeline(vk.commands, VK_PIPELINE_BIND_POINT_COMPUTE, *(const VkPipeline *)launch->program);
    vkCmdBindDescriptorSets(vk.commands, VK_PIPELINE_BIND_POINT_COMPUTE, vk.pipeline_layout, 0, 1, &vk.descriptors, 0,
                            NULL);
    vkCmdPushConstants(vk.commands, vk.pipeline_layout, VK_SHADER_STAGE_COMPUTE_BIT, 0, sizeof launch->constants,
                       &launch->constants);
    vkCmdWriteTimestamp(vk.commands, VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT, vk.marks, 0);
    for (unsigned i = 0; i < runs; i++) {
        if (i) record_barrier();
        vkCmdDispatch(vk.commands, launch->columns, launch->rows, 1);
        vkCmdWriteTimestamp(vk.commands, VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT, vk.marks, i + 1);
    }
    finish_commands();
    read_times(runs, seconds);
}

const driver vulkan_driver = {open_device, close_device, new_buffer,   write_buffer, read_buffer,
                              free_buffer, compile,      free_program, run};
