// Preloaded into accel-config, this makes writes under /sys act as the idxd driver's attributes do:
// a write replaces the whole value, a bad one is refused, and binding enables at once.

#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#define BUS "/sys/bus/dsa/devices/"
#define SAME(a, b) (strcmp(a, b) == 0)

// Valid until the next call.
static const char *get(const char *object, const char *attribute) {
	static char value[128];
	char path[PATH_MAX];
	snprintf(path, sizeof path, BUS "%s/%s", object, attribute);
	FILE *file = fopen(path, "r");
	if (!file || fscanf(file, "%127s", value) != 1) value[0] = 0;
	if (file) fclose(file);
	return value;
}

static long long number(const char *object, const char *attribute) {
	return strtoll(get(object, attribute), NULL, 0);
}

static int enabled(const char *object) { return SAME(get(object, "state"), "enabled"); }

// The value is padded and written in one call, so that no reader sees an empty file.
static int set(const char *object, const char *attribute, const char *value) {
	char path[PATH_MAX], text[160];
	snprintf(path, sizeof path, BUS "%s/%s", object, attribute);
	int fd = open(path, O_WRONLY), length = snprintf(text, sizeof text, "%s\n%16s", value, "");
	if (fd < 0) return errno;
	int failed = pwrite(fd, text, length, 0) < 0 || ftruncate(fd, length - 16) < 0;
	close(fd);
	return failed ? EIO : 0;
}

static const char *device_of(const char *object) {
	static char device[32];
	snprintf(device, sizeof device, "dsa%d", atoi(object + strcspn(object, "0123456789")));
	return device;
}

// Sums the sizes of a device's queues, and can reset the queues as disabling the device does.
static long long visit_queues(const char *device, int reset) {
	char pattern[PATH_MAX];
	snprintf(pattern, sizeof pattern, BUS "%s/wq*", device);
	glob_t found = {0};
	glob(pattern, 0, NULL, &found);
	long long total = 0;
	for (size_t at = 0; at < found.gl_pathc; at++) {
		const char *queue = strrchr(found.gl_pathv[at], '/') + 1;
		total += number(queue, "size");
		if (reset) set(queue, "state", "disabled"), set(queue, "size", "0");
	}
	globfree(&found);
	return total;
}

static const char *why_not_queue(const char *queue, const char *device) {
	char path[PATH_MAX];
	snprintf(path, sizeof path, BUS "%s/driver_name", queue);
	if (!enabled(device)) return "0x80000010";
	if (number(queue, "group_id") < 0) return "0x80030000";
	if (!*get(queue, "name")) return "0x80040000";
	if (number(queue, "size") == 0) return "0x800e0000";
	if (SAME(get(queue, "mode"), "shared") && number(queue, "threshold") == 0) return "0x80060000";
	if (access(path, F_OK) == 0 && !SAME(get(queue, "driver_name"), "user")) return "0x80200000";
	if (*get(device, "no_sva")) return "0x80110000";
	return NULL;
}

static int bind_object(const char *object) {
	const char *device = device_of(object), *status;
	if (SAME(object, device)) status = visit_queues(device, 0) ? NULL : "0x800d0000";
	else status = why_not_queue(object, device);
	set(device, "cmd_status", status ? status : "0x0");
	return status ? ENXIO : set(object, "state", "enabled");
}

static int unbind_object(const char *object) {
	if (SAME(object, device_of(object))) visit_queues(object, 1);
	return set(object, "state", "disabled");
}

static int store(const char *object, const char *attribute, const char *value) {
	const char *device = device_of(object);
	long long wanted = strtoll(value, NULL, 0);
	if (SAME(attribute, "cmd_status")) return set(object, attribute, "0x0");
	if (enabled(object)) return EPERM;
	if (SAME(attribute, "size")) {
		if (enabled(device)) return EPERM;
		long long others = visit_queues(device, 0) - number(object, "size");
		if (others + wanted > number(device, "max_work_queues_size")) return EINVAL;
	}
	if (SAME(attribute, "threshold") &&
	    (wanted < 1 || wanted > number(object, "size") || SAME(get(object, "mode"), "dedicated")))
		return EINVAL;
	if (SAME(attribute, "max_transfer_size") && wanted > number(device, attribute)) return EINVAL;
	if (SAME(attribute, "block_on_fault") && !(number(device, "gen_cap") & 1)) return EOPNOTSUPP;
	if (SAME(attribute, "mode") && SAME(value, "dedicated")) set(object, "threshold", "0");
	if (SAME(attribute, "type") && !SAME(get(object, "type"), value)) set(object, "name", "");
	return set(object, attribute, value);
}

ssize_t write(int fd, const void *bytes, size_t count) {
	char link[32], path[PATH_MAX] = {0}, value[128] = {0};
	snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
	if (readlink(link, path, sizeof path - 1) < 0 || strncmp(path, "/sys/", 5) != 0 || count >= sizeof value)
		return syscall(SYS_write, fd, bytes, count);
	memcpy(value, bytes, count);
	value[strcspn(value, "\n")] = 0;
	char *attribute = strrchr(path, '/');
	*attribute++ = 0;
	int error = SAME(attribute, "bind")     ? bind_object(value)
	            : SAME(attribute, "unbind") ? unbind_object(value)
	                                        : store(strrchr(path, '/') + 1, attribute, value);
	if (!error) return count;
	errno = error;
	return -1;
}
