// The comparisons that layout.rs makes between the namespace `ours` and the vendor's global one.
#include <stddef.h>
#include <stdint.h>

#include <type_traits>

namespace ours {
#include "hip.h"
#include "profiling.h"
#include "register.h"
}  // namespace ours

template <class T>
constexpr size_t width = sizeof(std::conditional_t<std::is_void_v<T>, char, T>);

template <class R, class... A, class S, class... B>
constexpr bool same_shape(R (*)(A...), S (*)(B...)) {
  return width<R> == width<S> && ((width<A> == width<B>) && ...);
}

template <class Ours, class Theirs>
constexpr bool same_type() {
  if constexpr (std::is_pointer_v<Ours>) return same_shape(Ours{}, Theirs{});
  return sizeof(Ours) == sizeof(Theirs) || requires(Ours record) { record.size; };
}

#define CONSTANT(space, name) static_assert(uint64_t(space::name) == uint64_t(::name), #name);
#define TYPE(space, name) static_assert(same_type<space::name, ::name>(), #name);
#define FUNCTION(space, name) static_assert(same_shape(space::name##_fn{}, decltype(&::name){}), #name);

// A release may lack a field only if its record ends before it.
#define FIELD(space, name, field)                                                                           \
  template <class Ours, class Theirs>                                                                       \
  constexpr bool same_##name##_##field() {                                                                  \
    if constexpr (requires(Theirs record) { record.field; })                                                \
      return offsetof(Ours, field) == offsetof(Theirs, field) && sizeof(Ours::field) == sizeof(Theirs::field); \
    return offsetof(Ours, field) >= sizeof(Theirs);                                                         \
  }                                                                                                         \
  static_assert(same_##name##_##field<space::name, ::name>(), #name "." #field);

#define RETVAL(name, bytes) static_assert(offsetof(::name, retval) + ours::bytes == sizeof(::name), #bytes);
