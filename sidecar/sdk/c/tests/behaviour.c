/* The C functions, used well and badly. Run with a case's name; the server is a thread of the same process. */

#define _DEFAULT_SOURCE
#include <dlpack/dlpack.h>
#include <memlane.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#define LARGE (32u << 20)

#define CHECK(holds) check((holds), #holds, __LINE__)
#define FAILS(failed, status, words) \
  CHECK((failed) && memlane_error_status() == (status) && strstr(memlane_error_message(), (words)))

static void check(bool holds, const char *what, int line) {
  if (!holds) {
    fprintf(stderr, "line %d: %s\nlast error: %s\n", line, what, memlane_error_message());
    _exit(1);
  }
}

static memlane_server *server;
static memlane_client *client;
static memlane_value *none;
static sem_t entered, gate;
static int released;

static void count_release(void *context) {
  __atomic_fetch_add(&released, 1, __ATOMIC_SEQ_CST);
  free(context);
}

static void reply_with(memlane_request *request, memlane_value *value) {
  CHECK(memlane_request_reply(request, value, NULL) == MEMLANE_OK);
  memlane_value_free(value);
}

static void handle(void *context, memlane_request *request) {
  const memlane_message *message = memlane_request_message(request);
  const char *operation = memlane_message_operation(message);
  CHECK(context == &server);
  if (!strcmp(operation, "echo")) {
    memlane_call_options options = {.struct_size = sizeof options, .metadata = memlane_message_metadata(message)};
    CHECK(memlane_request_reply(request, memlane_message_value(message), &options) == MEMLANE_OK);
  } else if (!strcmp(operation, "copies")) {
    memlane_path path = {.struct_size = sizeof path};
    CHECK(memlane_message_path(message, &path) == MEMLANE_OK);
    reply_with(request, memlane_value_int((int64_t)path.copies));
  } else if (!strcmp(operation, "remaining")) {
    reply_with(request, memlane_value_int(memlane_message_remaining_ms(message)));
  } else if (!strcmp(operation, "wait")) {
    sem_post(&entered);
    sem_wait(&gate);
    reply_with(request, memlane_value_none());
  } else if (!strcmp(operation, "until cancelled")) {
    sem_post(&entered);
    while (!memlane_request_is_cancelled(request)) usleep(1000);
    sem_post(&entered);
  } else if (!strcmp(operation, "misuse")) {
    FAILS(memlane_request_reply(request, NULL, NULL), MEMLANE_MISUSE, "payload is NULL");
    memlane_message_free(memlane_request_take_message(request));
    FAILS(!memlane_request_message(request), MEMLANE_MISUSE, "has been taken");
    CHECK(memlane_request_fail(request, MEMLANE_QUOTA_EXCEEDED, "not yours") == MEMLANE_OK);
    FAILS(memlane_request_reply(request, none, NULL), MEMLANE_MISUSE, "only once");
    FAILS(!memlane_request_buffer(request, 1), MEMLANE_MISUSE, "only once");
  }
}

static void *serve(void *unused) {
  CHECK(memlane_server_serve(server, 2, handle, &server) == MEMLANE_OK);
  return unused;
}

static int64_t int_in(memlane_message *reply) {
  int64_t number = 0;
  CHECK(memlane_value_get_int(memlane_message_value(reply), &number) == MEMLANE_OK);
  memlane_message_free(reply);
  return number;
}

static void null_is_an_error_everywhere(void) {
  memlane_path path = {.struct_size = sizeof path};
  FAILS(!memlane_client_connect(NULL, NULL), MEMLANE_MISUSE, "service is NULL");
  FAILS(!memlane_client_call(NULL, "echo", none, NULL), MEMLANE_MISUSE, "client is NULL");
  FAILS(!memlane_client_call(client, NULL, none, NULL), MEMLANE_MISUSE, "operation is NULL");
  FAILS(!memlane_client_submit(client, "echo", NULL, NULL), MEMLANE_MISUSE, "payload is NULL");
  FAILS(!memlane_call_wait(NULL, 0), MEMLANE_MISUSE, "call is NULL");
  FAILS(!memlane_pipeline_submit(NULL, "echo", none, NULL), MEMLANE_MISUSE, "pipeline is NULL");
  FAILS(memlane_message_path(NULL, &path), MEMLANE_MISUSE, "message is NULL");
  FAILS(!memlane_buffer_data(NULL), MEMLANE_MISUSE, "buffer is NULL");
  FAILS(!memlane_value_bytes(NULL, 1, NULL, NULL), MEMLANE_MISUSE, "data is NULL");
  FAILS(!memlane_value_array(NULL, NULL, NULL), MEMLANE_MISUSE, "memlane_array is NULL");
  FAILS(!memlane_value_from_dlpack(NULL), MEMLANE_MISUSE, "tensor is NULL");
  FAILS(memlane_value_append(NULL, memlane_value_none()), MEMLANE_MISUSE, "container is NULL");
  FAILS(memlane_server_serve(server, 1, NULL, NULL), MEMLANE_MISUSE, "handler is NULL");
  FAILS(!memlane_server_receive_batch(server, NULL, 1), MEMLANE_MISUSE, "requests is NULL");
  FAILS(memlane_request_reply(NULL, none, NULL), MEMLANE_MISUSE, "request is NULL");
  CHECK(memlane_value_kind(NULL) == MEMLANE_KIND_INVALID);
  memlane_client_free(NULL);
  memlane_server_drain(NULL);
}

static void bad_arguments_name_their_remedy(void) {
  const char *odd[] = {"key", NULL};
  memlane_connect_options brief = {.struct_size = sizeof brief, .timeout_ms = 1};
  memlane_call_options options = {.struct_size = sizeof options, .engine = "fpga"};
  FAILS(!memlane_client_call(client, "echo", none, &options), MEMLANE_MISUSE, "use auto, cpu");
  options = (memlane_call_options){.struct_size = sizeof options, .metadata = odd};
  FAILS(!memlane_client_call(client, "echo", none, &options), MEMLANE_MISUSE, "value is NULL");
  options = (memlane_call_options){.struct_size = sizeof options, .timeout_ms = -5};
  FAILS(!memlane_client_call(client, "echo", none, &options), MEMLANE_MISUSE, "MEMLANE_FOREVER");
  FAILS(!memlane_client_call(client, "\xff", none, NULL), MEMLANE_MISUSE, "not UTF-8");
  FAILS(!memlane_client_connect("nobody", &brief), MEMLANE_UNAVAILABLE, "");
  FAILS(!memlane_client_buffer(client, SIZE_MAX, MEMLANE_FOREVER), MEMLANE_QUOTA_EXCEEDED, "");
  FAILS(!memlane_value_bytes("x", (size_t)-1, NULL, NULL), MEMLANE_MISUSE, "negative size");
  FAILS(memlane_server_serve(server, 0, handle, NULL), MEMLANE_MISUSE, "threads is 0");
  FAILS(!memlane_client_call(client, "misuse", none, NULL), MEMLANE_HANDLER_ERROR, "not yours");
  FAILS(!memlane_client_call(client, "ignored", none, NULL), MEMLANE_HANDLER_ERROR, "without answering");
  CHECK(memlane_client_close(client) == MEMLANE_OK);
  CHECK(!memlane_client_call(client, "echo", none, NULL));
}

static void values_refuse_what_a_receiver_could_not_read(void) {
  size_t shape[] = {2, SIZE_MAX};
  memlane_array array = {.struct_size = sizeof array, .data = shape, .dtype = "float", .ndim = 1, .shape = shape};
  memlane_value *list = memlane_value_list(), *dict = memlane_value_dict();
  FAILS(!memlane_value_array(&array, count_release, NULL), MEMLANE_INVALID_PAYLOAD, "unknown dtype");
  CHECK(released == 1);
  array.dtype = "float32", array.item_size = 8;
  FAILS(!memlane_value_array(&array, NULL, NULL), MEMLANE_INVALID_PAYLOAD, "give 4 or 0");
  array.item_size = 0, array.ndim = 2;
  FAILS(!memlane_value_array(&array, NULL, NULL), MEMLANE_INVALID_PAYLOAD, "larger than memory");
  array.ndim = 65;
  FAILS(!memlane_value_array(&array, NULL, NULL), MEMLANE_INVALID_PAYLOAD, "0 to 64");
  FAILS(memlane_value_get_int(list, NULL), MEMLANE_INVALID_PAYLOAD, "MEMLANE_KIND_LIST, not an int");
  FAILS(!memlane_value_get_item(list, 0), MEMLANE_INVALID_PAYLOAD, "no item 0 among 0");
  FAILS(memlane_value_append(list, list), MEMLANE_MISUSE, "passed twice");
  FAILS(memlane_value_append(dict, memlane_value_none()), MEMLANE_INVALID_PAYLOAD, "not a list");
  FAILS(memlane_value_insert(dict, memlane_value_list(), memlane_value_none()), MEMLANE_INVALID_PAYLOAD, "not a key");
  for (int depth = 0; depth < 64; depth++) {
    memlane_value *outer = memlane_value_tuple();
    CHECK(memlane_value_append(outer, list) == MEMLANE_OK);
    list = outer;
  }
  memlane_message *reply = memlane_client_call(client, "echo", list, NULL);
  CHECK(memlane_value_kind(memlane_message_value(reply)) == MEMLANE_KIND_TUPLE);
  FAILS(memlane_value_set(dict, "deeper", list), MEMLANE_INVALID_PAYLOAD, "flatten it");
  memlane_message_free(reply);
  memlane_value_free(dict);
}

static void every_kind_is_built_and_read(void) {
  const char *metadata[] = {"tag", "1", NULL};
  memlane_call_options options = {.struct_size = sizeof options, .metadata = metadata, .cache_injection = "never"};
  memlane_identity caller = {.struct_size = sizeof caller};
  memlane_value *dict = memlane_value_dict();
  memlane_value_set(dict, "bool", memlane_value_bool(true));
  memlane_value_set(dict, "complex", memlane_value_complex(1, 2));
  memlane_value_set(dict, "text", memlane_value_text("a\0b", 3));
  memlane_value_set(dict, "big", memlane_value_big_int("123456789", 9));
  memlane_value_set(dict, "table", memlane_value_arrow_table("stream", 6, NULL, NULL));
  memlane_value_set(dict, "batch", memlane_value_arrow_batch("stream", 6, NULL, NULL));
  memlane_value_insert(dict, memlane_value_float(0.5), memlane_value_int(7));
  memlane_message *reply = memlane_client_call(client, "echo", dict, &options);
  memlane_value_free(dict);
  CHECK(!strcmp(memlane_message_find_metadata(reply, "tag"), "1") && !memlane_message_find_metadata(reply, "1"));
  CHECK(!memlane_message_caller(reply, &caller) && !strcmp(caller.namespace_name, "default"));
  dict = memlane_value_clone(memlane_message_value(reply));
  memlane_message_free(reply);

  bool truth = false;
  double real = 0, imag = 0;
  size_t size = 0;
  CHECK(!memlane_value_get_length(dict, &size) && size == 7);
  CHECK(!memlane_value_get_bool(memlane_value_get(dict, "bool"), &truth) && truth);
  CHECK(!memlane_value_get_complex(memlane_value_get(dict, "complex"), &real, &imag) && real == 1 && imag == 2);
  CHECK(!memcmp(memlane_value_get_text(memlane_value_get(dict, "text"), &size), "a\0b", 4) && size == 3);
  CHECK(!memcmp(memlane_value_get_data(memlane_value_get(dict, "big"), &size), "123456789", 9) && size == 9);
  CHECK(!memcmp(memlane_value_get_data(memlane_value_get(dict, "table"), NULL), "stream", 6));
  CHECK(memlane_value_kind(memlane_value_get(dict, "batch")) == MEMLANE_KIND_ARROW_BATCH);
  CHECK(!memlane_value_get_float(memlane_value_get_key(dict, 6), &real) && real == 0.5);
  CHECK(!memlane_value_get_float(memlane_value_get_item(dict, 6), &real) && real == 7);
  memlane_value_free(dict);
}

static void structs_of_older_and_newer_releases_work(void) {
  struct { size_t struct_size; int64_t timeout_ms; } older = {sizeof older, 3600000};
  struct { memlane_call_options known; int64_t added; } newer = {{.struct_size = sizeof newer}, 0};
  struct { size_t struct_size; const char *delivery; size_t guard; } short_path = {16, NULL, 99};
  struct { memlane_path known; size_t added; } long_path = {{.struct_size = sizeof long_path}, 99};
  memlane_call_options unset = {0};
  int64_t remaining = int_in(memlane_client_call(client, "remaining", none, (void *)&older));
  CHECK(remaining > 0 && remaining <= older.timeout_ms);
  CHECK(int_in(memlane_client_call(client, "remaining", none, &newer.known)) == MEMLANE_FOREVER);
  newer.added = 1;
  FAILS(!memlane_client_call(client, "echo", none, &newer.known), MEMLANE_VERSION_MISMATCH, "upgrade");
  FAILS(!memlane_client_call(client, "echo", none, &unset), MEMLANE_MISUSE, "sizeof(memlane_call_options)");

  memlane_message *reply = memlane_client_call(client, "echo", none, NULL);
  CHECK(!memlane_message_path(reply, (void *)&short_path) && !strcmp(short_path.delivery, "shared"));
  CHECK(!memlane_message_path(reply, &long_path.known) && long_path.known.in_ring);
  CHECK(short_path.guard == 99 && long_path.added == 0 && long_path.known.struct_size == sizeof long_path);
  memlane_message_free(reply);
}

static void a_call_can_be_polled_awaited_and_cancelled(void) {
  int events = eventfd(0, 0);
  eventfd_t count = 0;
  memlane_call *call = memlane_client_submit(client, "wait", none, NULL);
  FAILS(!memlane_call_wait(call, 0), MEMLANE_PENDING, "wait again");
  FAILS(memlane_call_notify(call, -1), MEMLANE_MISUSE, "open eventfd");
  CHECK(memlane_call_notify(call, events) == MEMLANE_OK);
  sem_wait(&entered);
  sem_post(&gate);
  CHECK(!eventfd_read(events, &count) && count == 1);
  memlane_message *reply = memlane_call_wait(call, 0);
  CHECK(reply && !memlane_call_cancel(call));
  FAILS(!memlane_call_wait(call, 0), MEMLANE_MISUSE, "has been taken");
  memlane_message_free(reply);
  memlane_call_free(call);

  call = memlane_client_submit(client, "until cancelled", none, NULL);
  sem_wait(&entered);
  CHECK(memlane_call_cancel(call));
  sem_wait(&entered);
  FAILS(!memlane_call_wait(call, MEMLANE_FOREVER), MEMLANE_CANCELLED, "");
  memlane_call_free(call);

  memlane_call_options brief = {.struct_size = sizeof brief, .timeout_ms = 20};
  FAILS(!memlane_client_call(client, "wait", none, &brief), MEMLANE_DEADLINE_EXCEEDED, "");
  sem_post(&gate);
}

/* An engine that still read the source would fault on the unmapped pages. */
static void borrowed_memory_is_free_once_the_call_is(void) {
  for (int round = 0; round < 4; round++) {
    void *source = mmap(NULL, LARGE, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memlane_value *bytes = memlane_value_bytes(source, LARGE, NULL, NULL);
    memlane_call *call = memlane_client_submit(client, "copies", bytes, NULL);
    memlane_value_free(bytes);
    if (round % 2) {
      memlane_call_cancel(call);
      memlane_message_free(memlane_call_wait(call, MEMLANE_FOREVER));
      munmap(source, LARGE);
    }
    memlane_call_free(call);
    if (round % 2 == 0) munmap(source, LARGE);
  }
}

static void a_buffer_is_sent_with_no_copy_and_arrives_aligned(void) {
  size_t count = 4096;
  memlane_buffer *buffer = memlane_client_buffer(client, count * 8 + 1, MEMLANE_FOREVER);
  char *odd = (char *)memlane_buffer_data(buffer) + 1;
  memset(odd, 7, memlane_buffer_size(buffer) - 1);
  memlane_array array = {.struct_size = sizeof array, .data = odd, .dtype = "int64", .ndim = 1, .shape = &count};
  memlane_value *value = memlane_value_array(&array, NULL, NULL);
  CHECK(int_in(memlane_client_call(client, "copies", value, NULL)) == 0);
  CHECK(memlane_client_wait_reusable(client, odd, count * 8, MEMLANE_FOREVER) == MEMLANE_OK);

  memlane_server *second = memlane_server_bind("by-hand", NULL);
  memlane_client *caller = memlane_client_connect("by-hand", NULL);
  memlane_buffer *own = memlane_client_buffer(caller, count * 8 + 1, MEMLANE_FOREVER);
  array.data = memcpy((char *)memlane_buffer_data(own) + 1, odd, count * 8);
  memlane_value_free(value);
  value = memlane_value_array(&array, NULL, NULL);
  memlane_call *calls[] = {memlane_client_submit(caller, "a", value, NULL), memlane_client_submit(caller, "a", value, NULL)};
  memlane_request *requests[3];
  CHECK(memlane_server_receive_batch(second, requests, 3) == 2);
  CHECK(!memlane_value_get_array(memlane_message_value(memlane_request_message(requests[1])), &array));
  CHECK((uintptr_t)array.data % 8 == 0 && ((const int64_t *)array.data)[count - 1] == 0x0707070707070707);
  FAILS(memlane_client_wait_reusable(caller, memlane_buffer_data(own), count, 0), MEMLANE_PENDING, "");
  for (int at = 0; at < 2; at++) memlane_request_free(requests[at]);
  for (int at = 0; at < 2; at++) memlane_call_free(calls[at]);
  memlane_server_stop(second);
  FAILS(!memlane_server_receive(second), MEMLANE_STOPPED, "leave the loop");
  memlane_value_free(value);
  memlane_buffer_free(own);
  memlane_buffer_free(buffer);
  memlane_client_free(caller);
  memlane_server_free(second);
}

struct tally { int produced, consumed, last; memlane_release release; };

static memlane_value *produce(void *context) {
  struct tally *tally = context;
  if (tally->produced == 10) return NULL;
  if (!tally->release) return memlane_value_bytes("borrowed", 8, NULL, NULL);
  void *bytes = memset(malloc(1 << 20), tally->produced++, 1 << 20);
  return memlane_value_bytes(bytes, 1 << 20, tally->release, bytes);
}

static bool consume(void *context, memlane_message *reply) {
  struct tally *tally = context;
  CHECK(*(const char *)memlane_value_get_data(memlane_message_value(reply), NULL) == tally->consumed);
  memlane_message_free(reply);
  return tally->consumed++ < tally->last;
}

static void map_yields_in_order_and_releases_every_payload(void) {
  struct tally all = {0, 0, 10, count_release}, some = {0, 0, 1, count_release}, borrowed = {0, 0, 10, NULL};
  CHECK(memlane_client_map(client, "echo", produce, consume, &all) == MEMLANE_OK && all.consumed == 10);
  CHECK(memlane_client_map(client, "echo", produce, consume, &some) == MEMLANE_OK && some.consumed == 2);
  while (__atomic_load_n(&released, __ATOMIC_SEQ_CST) < all.produced + some.produced) usleep(1000);
  FAILS(memlane_client_map(client, "echo", produce, consume, &borrowed), MEMLANE_MISUSE, "memlane_release");
}

static void count_deletion(DLManagedTensorVersioned *tensor) { released += tensor != NULL; }

static void dlpack_tensors_are_deleted_once_even_when_refused(void) {
  uint16_t halves[] = {1, 2, 3};
  int64_t shape[] = {3};
  DLManagedTensorVersioned tensor = {{1, 0}, NULL, count_deletion, 0, {halves, {kDLCUDA, 0}, 1, {kDLBfloat, 16, 1}, shape, NULL, 0}};
  FAILS(!memlane_value_from_dlpack(&tensor), MEMLANE_INVALID_PAYLOAD, "copy it to the CPU");
  tensor.dl_tensor.device.device_type = kDLCPU, tensor.version.major = 2;
  FAILS(!memlane_value_from_dlpack(&tensor), MEMLANE_VERSION_MISMATCH, "DLPack 1");
  tensor.version.major = 1, shape[0] = -3;
  FAILS(!memlane_value_from_dlpack(&tensor), MEMLANE_INVALID_PAYLOAD, "check its shape");
  shape[0] = 3;
  memlane_value *value = memlane_value_from_dlpack(&tensor);
  memlane_message *reply = memlane_client_call(client, "echo", value, NULL);
  CHECK(released == 3);
  memlane_value_free(value);
  CHECK(released == 4);

  DLManagedTensor *legacy = memlane_value_to_dlpack_legacy(memlane_message_value(reply));
  memlane_message_free(reply);
  CHECK(legacy->dl_tensor.dtype.code == kDLBfloat && ((uint16_t *)legacy->dl_tensor.data)[2] == 3);
  memlane_array array = {.struct_size = sizeof array};
  value = memlane_value_from_dlpack_legacy(legacy);
  CHECK(!memlane_value_get_array(value, &array) && !strcmp(array.dtype, "bfloat16"));
  CHECK(array.kind == MEMLANE_ARRAY_TORCH && array.item_size == 2 && array.strides[0] == 2);
  memlane_value_free(value);
}

static void a_forked_child_reconnects_and_leaves_its_parent_alone(void) {
  int status = -1;
  if (fork() == 0) {
    memlane_server_drain(server);
    memlane_server_free(server);
    _exit(memlane_client_call(client, "echo", none, NULL) == NULL);
  }
  CHECK(wait(&status) > 0 && status == 0);
  CHECK(int_in(memlane_client_call(client, "copies", none, NULL)) <= 1);
}

#define CASE(name) {#name, name}
static const struct { const char *name; void (*run)(void); } cases[] = {
    CASE(null_is_an_error_everywhere),
    CASE(bad_arguments_name_their_remedy),
    CASE(values_refuse_what_a_receiver_could_not_read),
    CASE(every_kind_is_built_and_read),
    CASE(structs_of_older_and_newer_releases_work),
    CASE(a_call_can_be_polled_awaited_and_cancelled),
    CASE(borrowed_memory_is_free_once_the_call_is),
    CASE(a_buffer_is_sent_with_no_copy_and_arrives_aligned),
    CASE(map_yields_in_order_and_releases_every_payload),
    CASE(dlpack_tensors_are_deleted_once_even_when_refused),
    CASE(a_forked_child_reconnects_and_leaves_its_parent_alone),
};

int main(int argc, char **argv) {
  char service[32];
  pthread_t thread;
  size_t at = 0;
  CHECK(argc == 2);
  while (strcmp(cases[at].name, argv[1])) CHECK(++at < sizeof cases / sizeof *cases);
  snprintf(service, sizeof service, "case-%zu", at);
  sem_init(&entered, 0, 0);
  sem_init(&gate, 0, 0);
  none = memlane_value_none();
  CHECK((server = memlane_server_bind(service, NULL)) != NULL);
  CHECK(pthread_create(&thread, NULL, serve, NULL) == 0);
  CHECK((client = memlane_client_connect(service, NULL)) != NULL);

  cases[at].run();

  memlane_client_free(client);
  memlane_server_drain(server);
  pthread_join(thread, NULL);
  memlane_server_free(server);
  memlane_value_free(none);
  puts("passed");
}
