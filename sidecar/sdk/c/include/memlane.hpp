// memlane for C++17: owners for the handles of memlane.h, and exceptions for its failures.
// get() gives any object's handle, for the C functions that have no method here.
// SPDX-License-Identifier: Apache-2.0

#ifndef MEMLANE_HPP
#define MEMLANE_HPP

#include <memlane.h>

#include <algorithm>
#include <chrono>
#include <complex>
#include <cstdint>
#include <initializer_list>
#include <map>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

namespace memlane {

using Timeout = std::chrono::milliseconds;
inline constexpr Timeout forever = Timeout::max();

// A handler that throws one chooses its caller's status, as with memlane_request_fail.
class Error : public std::runtime_error {
 public:
  Error(memlane_status status, const std::string &message)
      : std::runtime_error(message), status_(status) {}
  memlane_status status() const noexcept { return status_; }

 private:
  memlane_status status_;
};

namespace detail {

[[noreturn]] inline void raise() { throw Error(memlane_error_status(), memlane_error_message()); }
inline void check(memlane_status status) {
  if (status != MEMLANE_OK) raise();
}
template <class T> T *check(T *pointer) {
  if (!pointer) raise();
  return pointer;
}
// A negative time is one that has run out, and must not turn into MEMLANE_FOREVER.
inline int64_t ms(Timeout timeout) { return std::max<int64_t>(timeout.count(), 0); }
// In a struct, 0 would mean the default.
inline int64_t ms(std::optional<Timeout> timeout) {
  return timeout ? std::max<int64_t>(timeout->count(), 1) : 0;
}
inline const char *or_null(const std::string &text) { return text.empty() ? nullptr : text.c_str(); }

template <class T> T sized() {
  T zeroed{};
  zeroed.struct_size = sizeof(T);
  return zeroed;
}

template <class T, void (*Free)(T *)> class Handle {
 public:
  // Takes over what a C function returned, and throws its error if that is NULL.
  explicit Handle(T *handle) : handle_(check(handle)) {}
  T *get() const noexcept { return handle_.get(); }
  T *release() noexcept { return handle_.release(); }

 private:
  struct Deleter {
    void operator()(T *handle) const noexcept { Free(handle); }
  };
  std::unique_ptr<T, Deleter> handle_;
};

}  // namespace detail

// The dtype of an element type. Specialise it for your own, such as a bfloat16.
template <class T> inline constexpr const char *dtype = nullptr;
template <> inline constexpr const char *dtype<bool> = "bool";
template <> inline constexpr const char *dtype<int8_t> = "int8";
template <> inline constexpr const char *dtype<int16_t> = "int16";
template <> inline constexpr const char *dtype<int32_t> = "int32";
template <> inline constexpr const char *dtype<int64_t> = "int64";
template <> inline constexpr const char *dtype<uint8_t> = "uint8";
template <> inline constexpr const char *dtype<uint16_t> = "uint16";
template <> inline constexpr const char *dtype<uint32_t> = "uint32";
template <> inline constexpr const char *dtype<uint64_t> = "uint64";
template <> inline constexpr const char *dtype<float> = "float32";
template <> inline constexpr const char *dtype<double> = "float64";
template <> inline constexpr const char *dtype<std::complex<float>> = "complex64";
template <> inline constexpr const char *dtype<std::complex<double>> = "complex128";

// Elements in memory order.
template <class T> struct Span {
  T *data;
  size_t size;
  T *begin() const { return data; }
  T *end() const { return data + size; }
  T &operator[](size_t index) const { return data[index]; }
};

// Reads a value that something else owns, as a string_view reads a string.
class View {
 public:
  explicit View(const memlane_value *value) : value_(detail::check(value)) {}
  const memlane_value *get() const noexcept { return value_; }

  memlane_kind kind() const { return memlane_value_kind(value_); }
  bool as_bool() const { return read(memlane_value_get_bool); }
  int64_t as_int() const { return read(memlane_value_get_int); }
  double as_float() const { return read(memlane_value_get_float); }
  std::string_view text() const {
    size_t size = 0;
    const char *start = detail::check(memlane_value_get_text(value_, &size));
    return {start, size};
  }
  Span<const uint8_t> bytes() const {
    size_t size = 0;
    const void *start = detail::check(memlane_value_get_data(value_, &size));
    return {static_cast<const uint8_t *>(start), size};
  }

  memlane_array array() const {
    auto described = detail::sized<memlane_array>();
    detail::check(memlane_value_get_array(value_, &described));
    return described;
  }
  std::vector<size_t> shape() const {
    const memlane_array described = array();
    return {described.shape, described.shape + described.ndim};
  }
  // An array's elements, which must be of type T and in C order. array() reads any layout.
  template <class T> Span<const T> elements() const {
    static_assert(dtype<T> != nullptr, "specialise memlane::dtype for this type");
    const memlane_array described = array();
    if (std::string_view(described.dtype) != dtype<T>) {
      throw Error(MEMLANE_INVALID_PAYLOAD,
                  std::string("the array holds ") + described.dtype + "; send " + dtype<T>);
    }
    const size_t count = bytes().size / sizeof(T);
    for (size_t at = described.ndim, stride = sizeof(T); count > 0 && at-- > 0;) {
      if (described.shape[at] > 1 && described.strides[at] != static_cast<ptrdiff_t>(stride)) {
        throw Error(MEMLANE_INVALID_PAYLOAD, "the array is in Fortran order; send it in C order");
      }
      stride *= described.shape[at];
    }
    return {static_cast<const T *>(described.data), count};
  }
  DLManagedTensorVersioned *to_dlpack() const { return detail::check(memlane_value_to_dlpack(value_)); }

  size_t size() const { return read(memlane_value_get_length); }
  View key(size_t index) const { return View(memlane_value_get_key(value_, index)); }
  View operator[](size_t index) const { return View(memlane_value_get_item(value_, index)); }
  View operator[](const std::string &name) const { return View(memlane_value_get(value_, name.c_str())); }

 private:
  template <class T> T read(memlane_status (*getter)(const memlane_value *, T *)) const {
    T found{};
    detail::check(getter(value_, &found));
    return found;
  }
  const memlane_value *value_;
};

// A payload to send. Copies share their buffers.
class Value : public detail::Handle<memlane_value, memlane_value_free> {
 public:
  using Handle::Handle;
  // Keeps a buffer's memory for as long as it is read. Without one, the memory is borrowed.
  using Owner = std::shared_ptr<const void>;

  Value() : Handle(memlane_value_none()) {}
  Value(View view) : Handle(memlane_value_clone(view.get())) {}
  Value(const Value &other) : Handle(memlane_value_clone(other.get())) {}
  Value(Value &&) noexcept = default;
  Value &operator=(Value other) noexcept {
    Handle::operator=(std::move(other));
    return *this;
  }
  Value(std::string_view text) : Handle(memlane_value_text(text.data(), text.size())) {}
  Value(const std::string &text) : Value(std::string_view(text)) {}
  Value(const char *text) : Value(std::string_view(text)) {}
  template <class T, std::enable_if_t<std::is_arithmetic_v<T>, int> = 0>
  Value(T scalar) : Handle(number(scalar)) {}

  static Value bytes(const void *data, size_t size, Owner owner = nullptr) {
    const auto [release, context] = hand_over(std::move(owner));
    return Value(memlane_value_bytes(data, size, release, context));
  }
  template <class T>
  static Value array(const T *data, const std::vector<size_t> &shape, Owner owner = nullptr) {
    static_assert(dtype<T> != nullptr, "specialise memlane::dtype for this type");
    auto described = detail::sized<memlane_array>();
    described.data = data;
    described.dtype = dtype<T>;
    described.ndim = shape.size();
    described.shape = shape.data();
    const auto [release, context] = hand_over(std::move(owner));
    return Value(memlane_value_array(&described, release, context));
  }
  template <class T> static Value array(std::vector<T> elements, const std::vector<size_t> &shape) {
    const auto owner = std::make_shared<std::vector<T>>(std::move(elements));
    Value made = array(owner->data(), shape, owner);
    if (made.view().bytes().size != owner->size() * sizeof(T)) {
      throw Error(MEMLANE_MISUSE, "the shape does not match the vector's size; correct either");
    }
    return made;
  }
  static Value from_dlpack(DLManagedTensorVersioned *tensor) {
    return Value(memlane_value_from_dlpack(tensor));
  }
  static Value list(std::initializer_list<Value> items = {}) {
    Value made(memlane_value_list());
    for (const Value &item : items) made.append(item);
    return made;
  }
  static Value dict(std::initializer_list<std::pair<Value, Value>> entries = {}) {
    Value made(memlane_value_dict());
    for (const auto &[key, item] : entries) made.insert(key, item);
    return made;
  }

  void append(Value item) { detail::check(memlane_value_append(get(), item.release())); }
  void insert(Value key, Value item) {
    detail::check(memlane_value_insert(get(), key.release(), item.release()));
  }
  View view() const & { return View(get()); }
  View view() const && = delete;

 private:
  static std::pair<memlane_release, void *> hand_over(Owner owner) {
    if (!owner) return {nullptr, nullptr};
    return {[](void *kept) { delete static_cast<Owner *>(kept); }, new Owner(std::move(owner))};
  }
  template <class T> static memlane_value *number(T scalar) {
    if constexpr (std::is_same_v<T, bool>) {
      return memlane_value_bool(scalar);
    } else if constexpr (std::is_floating_point_v<T>) {
      return memlane_value_float(static_cast<double>(scalar));
    } else {
      const uint64_t wide[2] = {static_cast<uint64_t>(scalar), 0};
      return std::is_unsigned_v<T> && wide[0] > INT64_MAX ? memlane_value_big_int(wide, sizeof wide)
                                                          : memlane_value_int(static_cast<int64_t>(scalar));
    }
  }
};

struct ConnectOptions {
  std::string socket{};
  std::optional<Timeout> timeout{};

  memlane_connect_options c() const {
    auto options = detail::sized<memlane_connect_options>();
    options.socket = detail::or_null(socket);
    options.timeout_ms = detail::ms(timeout);
    return options;
  }
};

struct CallOptions {
  std::optional<Timeout> timeout{};
  std::map<std::string, std::string> metadata{};
  std::string engine{};
  std::string cache_injection{};

  template <class Send> auto apply(Send send) const {
    std::vector<const char *> strings;
    for (const auto &[key, text] : metadata) strings.insert(strings.end(), {key.c_str(), text.c_str()});
    if (!strings.empty()) strings.push_back(nullptr);
    auto options = detail::sized<memlane_call_options>();
    options.timeout_ms = detail::ms(timeout);
    options.metadata = strings.empty() ? nullptr : strings.data();
    options.engine = detail::or_null(engine);
    options.cache_injection = detail::or_null(cache_injection);
    return detail::check(send(&options));
  }
};

class Buffer : public detail::Handle<memlane_buffer, memlane_buffer_free> {
 public:
  using Handle::Handle;
  template <class T> Span<T> elements() const {
    return {static_cast<T *>(memlane_buffer_data(get())), memlane_buffer_size(get()) / sizeof(T)};
  }
};

class Message : public detail::Handle<memlane_message, memlane_message_free> {
 public:
  using Handle::Handle;
  View value() const & { return View(memlane_message_value(get())); }
  // A view of a temporary would dangle: name the message first.
  View value() const && = delete;
  std::string operation() const { return detail::check(memlane_message_operation(get())); }
  std::optional<std::string> metadata(const std::string &key) const {
    const char *found = memlane_message_find_metadata(get(), key.c_str());
    return found ? std::optional<std::string>(found) : std::nullopt;
  }
  memlane_path path() const { return describe(memlane_message_path); }
  memlane_identity caller() const { return describe(memlane_message_caller); }

 private:
  template <class T> T describe(memlane_status (*getter)(const memlane_message *, T *)) const {
    T found = detail::sized<T>();
    detail::check(getter(get(), &found));
    return found;
  }
};

class Call : public detail::Handle<memlane_call, memlane_call_free> {
 public:
  using Handle::Handle;
  Message wait() const { return Message(memlane_call_wait(get(), MEMLANE_FOREVER)); }
  // Empty if the call is still under way.
  std::optional<Message> wait_for(Timeout timeout) const {
    memlane_message *reply = memlane_call_wait(get(), detail::ms(timeout));
    if (!reply && memlane_error_status() == MEMLANE_PENDING) return std::nullopt;
    return Message(reply);
  }
  bool cancel() const { return memlane_call_cancel(get()); }
};

class Pipeline : public detail::Handle<memlane_pipeline, memlane_pipeline_free> {
 public:
  using Handle::Handle;
  Call submit(const std::string &operation, const Value &payload, const CallOptions &options = {}) const {
    return Call(options.apply(
        [&](auto *c) { return memlane_pipeline_submit(get(), operation.c_str(), payload.get(), c); }));
  }
  void flush(Timeout timeout = forever) const {
    detail::check(memlane_pipeline_flush(get(), detail::ms(timeout)));
  }
};

class Client : public detail::Handle<memlane_client, memlane_client_free> {
 public:
  explicit Client(const std::string &service, const ConnectOptions &options = {})
      : Client(service, options.c()) {}
  Message call(const std::string &operation, const Value &payload, const CallOptions &options = {}) const {
    return Message(options.apply(
        [&](auto *c) { return memlane_client_call(get(), operation.c_str(), payload.get(), c); }));
  }
  Call submit(const std::string &operation, const Value &payload, const CallOptions &options = {}) const {
    return Call(options.apply(
        [&](auto *c) { return memlane_client_submit(get(), operation.c_str(), payload.get(), c); }));
  }
  Pipeline pipeline(size_t depth = 0) const { return Pipeline(memlane_client_pipeline(get(), depth)); }
  Buffer buffer(size_t size, Timeout timeout = forever) const {
    return Buffer(memlane_client_buffer(get(), size, detail::ms(timeout)));
  }
  void wait_reusable(const void *data, size_t size, Timeout timeout = forever) const {
    detail::check(memlane_client_wait_reusable(get(), data, size, detail::ms(timeout)));
  }

 private:
  Client(const std::string &service, const memlane_connect_options &options)
      : Handle(memlane_client_connect(service.c_str(), &options)) {}
};

// A call to answer. It may be moved to another thread, and answered later.
class Request : public detail::Handle<memlane_request, memlane_request_free> {
 public:
  explicit Request(memlane_request *request)
      : Handle(request), message_(memlane_request_take_message(request)) {}
  const Message &message() const { return message_; }
  View value() const { return message_.value(); }
  std::string operation() const { return message_.operation(); }
  Buffer buffer(size_t size) const { return Buffer(memlane_request_buffer(get(), size)); }
  bool is_cancelled() const { return memlane_request_is_cancelled(get()); }
  void reply(const Value &payload, const CallOptions &options = {}) {
    options.apply([&](auto *c) { return memlane_request_reply(get(), payload.get(), c); });
  }
  void fail(memlane_status status, const std::string &why) {
    detail::check(memlane_request_fail(get(), status, why.c_str()));
  }

 private:
  Message message_;
};

class Server : public detail::Handle<memlane_server, memlane_server_free> {
 public:
  explicit Server(const std::string &service, const ConnectOptions &options = {})
      : Server(service, options.c()) {}
  // Empty once the server has drained or stopped.
  std::optional<Request> receive() const {
    memlane_request *request = memlane_server_receive(get());
    if (!request && memlane_error_status() == MEMLANE_STOPPED) return std::nullopt;
    return Request(request);
  }
  // Calls handler(Request &) until then. An exception fails only its own call. For more handlers at
  // once, call this on more threads.
  template <class Handler> void serve(Handler &&handler) const {
    while (std::optional<Request> request = receive()) {
      try {
        handler(*request);
      } catch (const Error &error) {
        memlane_request_fail(request->get(), error.status(), error.what());
      } catch (const std::exception &error) {
        memlane_request_fail(request->get(), MEMLANE_HANDLER_ERROR, error.what());
      }
    }
  }
  // Safe in a signal handler.
  void drain() const noexcept { memlane_server_drain(get()); }

 private:
  Server(const std::string &service, const memlane_connect_options &options)
      : Handle(memlane_server_bind(service.c_str(), &options)) {}
};

}  // namespace memlane

#endif  // MEMLANE_HPP
