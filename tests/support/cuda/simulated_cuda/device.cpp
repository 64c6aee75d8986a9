// Gives a CPU-only PyTorch two CUDA devices, whose memory is the host's and whose kernels are the
// CPU's. Everything between Python and the kernel is PyTorch's own code for CUDA tensors.

#include <ATen/SparseCsrTensorImpl.h>
#include <ATen/SparseTensorImpl.h>
#include <ATen/detail/CUDAHooksInterface.h>
#include <ATen/ops/empty.h>
#include <c10/core/CPUAllocator.h>
#include <c10/core/impl/alloc_cpu.h>
#include <torch/library.h>

#include <cstring>
#include <map>

namespace {

using c10::Device;
using c10::DeviceIndex;
using c10::DispatchKey;
using c10::Stream;

constexpr DeviceIndex kDevices = 2;
const Device kHost(c10::kCPU);

thread_local DeviceIndex current_index = 0;
thread_local c10::StreamId current_stream[kDevices] = {};
std::atomic<c10::StreamId> newest_stream = 0;

Device resolved(Device device) {
  return device.has_index() ? device : Device(c10::kCUDA, current_index);
}

Stream stream_of(Device device, c10::StreamId id) {
  return Stream(Stream::UNSAFE, resolved(device), id);
}

struct Guard final : c10::impl::DeviceGuardImplInterface {
  c10::DeviceType type() const override { return c10::kCUDA; }
  DeviceIndex deviceCount() const noexcept override { return kDevices; }
  Device getDevice() const override { return Device(c10::kCUDA, current_index); }
  void uncheckedSetDevice(Device device) const noexcept override {
    current_index = resolved(device).index();
  }
  void setDevice(Device device) const override {
    TORCH_CHECK(device.index() < kDevices, "CUDA error: invalid device ordinal");
    uncheckedSetDevice(device);
  }
  Device exchangeDevice(Device device) const override {
    const Device before = getDevice();
    setDevice(device);
    return before;
  }
  Stream getStream(Device device) const override {
    return stream_of(device, current_stream[resolved(device).index()]);
  }
  Stream getDefaultStream(Device device) const override { return stream_of(device, 0); }
  Stream getNewStream(Device device, int) const override {
    return stream_of(device, ++newest_stream);
  }
  Stream getStreamFromGlobalPool(Device device, bool) const override {
    return getNewStream(device, 0);
  }
  Stream exchangeStream(Stream stream) const override {
    return stream_of(stream.device(),
                     std::exchange(current_stream[stream.device_index()], stream.id()));
  }
  // All work is done by the time that a kernel returns.
  void record(void**, const Stream&, DeviceIndex, c10::EventFlag) const override {}
  void block(void*, const Stream&) const override {}
  bool queryEvent(void*) const override { return true; }
  bool queryStream(const Stream&) const override { return true; }
  void synchronizeEvent(void*) const override {}
  void synchronizeStream(const Stream&) const override {}
  void synchronizeDevice(DeviceIndex) const override {}
};

struct DeviceMemory final : c10::Allocator {
  c10::DataPtr allocate(size_t size) override {
    void* data = c10::alloc_cpu(size);
    return {data, data, c10::free_cpu, Device(c10::kCUDA, current_index)};
  }
  void copy_data(void* to, const void* from, size_t size) const override {
    default_copy_data(to, from, size);
  }
} device_memory;

struct PinnedMemory final : c10::Allocator {
  static inline std::mutex& mutex = *new std::mutex;
  static inline std::map<const char*, size_t>& sizes = *new std::map<const char*, size_t>;

  c10::DataPtr allocate(size_t size) override {
    void* data = c10::alloc_cpu(size + 1);
    const std::lock_guard lock(mutex);
    sizes[static_cast<char*>(data)] = size + 1;
    return {data, data, release, kHost};
  }
  static void release(void* data) {
    const std::lock_guard lock(mutex);
    sizes.erase(static_cast<char*>(data));
    c10::free_cpu(data);
  }
  static bool holds(const char* address) {
    const std::lock_guard lock(mutex);
    auto block = sizes.upper_bound(address);
    return block != sizes.begin() && (--block, address < block->first + block->second);
  }
  void copy_data(void* to, const void* from, size_t size) const override {
    default_copy_data(to, from, size);
  }
} pinned_memory;

// As in PyTorch, the state is a seed and an offset that is a multiple of 4.
struct Generator final : c10::GeneratorImpl {
  uint64_t state[2] = {c10::default_rng_seed_val, 0};

  explicit Generator(DeviceIndex index)
      : GeneratorImpl(Device(c10::kCUDA, index), c10::DispatchKeySet(DispatchKey::CUDA)) {}
  uint64_t current_seed() const override { return state[0]; }
  uint64_t get_offset() const override { return state[1]; }
  void set_current_seed(uint64_t seed) override { state[0] = seed, state[1] = 0; }
  void set_offset(uint64_t offset) override {
    TORCH_CHECK(offset % 4 == 0, "offset must be a multiple of 4");
    state[1] = offset;
  }
  uint64_t seed() override {
    set_current_seed(c10::detail::getNonDeterministicRandom(true));
    return state[0];
  }
  void set_state(const c10::TensorImpl& given) override {
    TORCH_CHECK(given.numel() == sizeof state, "RNG state is wrong size");
    std::memcpy(state, given.data(), sizeof state);
  }
  c10::intrusive_ptr<c10::TensorImpl> get_state() const override {
    const at::Tensor bytes = at::empty({sizeof state}, c10::kByte);
    std::memcpy(bytes.data_ptr(), state, sizeof state);
    return bytes.getIntrusivePtr();
  }
  GeneratorImpl* clone_impl() const override {
    auto* twin = new Generator(device_.index());
    std::memcpy(twin->state, state, sizeof state);
    return twin;
  }
};

struct Hooks final : at::CUDAHooksInterface {
  void init() const override {}
  bool isBuilt() const override { return true; }
  bool isAvailable() const override { return true; }
  bool hasCUDA() const override { return true; }
  bool hasPrimaryContext(DeviceIndex) const override { return true; }
  int getNumGPUs() const override { return kDevices; }
  DeviceIndex deviceCount() const override { return kDevices; }
  DeviceIndex current_device() const override { return current_index; }
  DeviceIndex getCurrentDevice() const override { return current_index; }
  void deviceSynchronize(DeviceIndex) const override {}
  c10::Allocator* getCUDADeviceAllocator() const override { return &device_memory; }
  c10::Allocator* getPinnedMemoryAllocator() const override { return &pinned_memory; }
  bool isPinnedPtr(const void* data) const override {
    return PinnedMemory::holds(static_cast<const char*>(data));
  }
  at::Generator getNewGenerator(DeviceIndex index) const override {
    return at::make_generator<Generator>(index);
  }
  const at::Generator& getDefaultGenerator(DeviceIndex index) const override {
    static const auto* all = new at::Generator[kDevices]{getNewGenerator(0), getNewGenerator(1)};
    return all[index < 0 ? current_index : index];
  }
  // Composites then take the routes that they take where cuDNN is installed.
  bool hasCuDNN() const override { return true; }
  bool compiledWithCuDNN() const override { return true; }
  bool supportsDilatedConvolutionWithCuDNN() const override { return true; }
  bool supportsDepthwiseConvolutionWithCuDNN() const override { return true; }
  bool supportsBFloat16ConvolutionWithCuDNNv8() const override { return true; }
  bool supportsBFloat16RNNWithCuDNN() const override { return true; }
  long versionCuDNN() const override { return 91900; }
  long versionRuntimeCuDNN() const override { return 91900; }
  double batchnormMinEpsilonCuDNN() const override { return 0; }
};

void relabel(const c10::Storage& storage, Device device) {
  c10::StorageImpl& impl = *storage.unsafeGetStorageImpl();
  impl._mutable_data_ptr_no_checks().unsafe_set_device(device);
  if (impl.allocator())
    impl.set_allocator(device.is_cpu() ? c10::GetCPUAllocator() : &device_memory);
}

struct Opened : c10::TensorImpl {
  static constexpr auto device_field = &Opened::device_opt_;
};

// Says that a tensor is on another device, without moving it.
void relabel(const at::Tensor& x, Device device, std::vector<at::Tensor>& parts) {
  c10::TensorImpl* impl = x.unsafeGetTensorImpl();
  impl->_change_backend_component_keys(device);
  impl->*Opened::device_field = device;
  parts.push_back(x);
  if (x.layout() == c10::kSparse) {
    auto* sparse = static_cast<at::SparseTensorImpl*>(impl);
    for (const auto& part : {sparse->indices(), sparse->values()}) relabel(part, device, parts);
  } else if (x.layout() != c10::kStrided) {
    auto* sparse = static_cast<at::SparseCsrTensorImpl*>(impl);
    for (const auto& part :
         {sparse->compressed_indices(), sparse->plain_indices(), sparse->values()})
      relabel(part, device, parts);
  } else if (x.has_storage()) {
    relabel(x.storage(), device);
  }
}

template <class Visit>
void each_tensor(const c10::IValue& value, const Visit& visit) {
  if (value.isTensor() && value.toTensor().defined()) visit(value.toTensor());
  if (value.isList())
    for (const c10::IValue& item : value.toListRef()) each_tensor(item, visit);
}

// The arguments of one kernel, which are CPU tensors while it runs.
struct Visitors {
  std::vector<std::pair<at::Tensor, Device>> tensors;
  std::vector<std::pair<c10::Storage, Device>> storages;

  void admit(const c10::Storage& storage, Device home) {
    storages.emplace_back(storage, home);
    relabel(storage, kHost);
  }
  void admit(const at::Tensor& x) {
    if (!x.is_cuda()) return;
    const Device home = x.device();
    std::vector<at::Tensor> parts;
    relabel(x, kHost, parts);
    for (const at::Tensor& part : parts) {
      tensors.emplace_back(part, home);
      if (part.has_storage()) admit(part.storage(), home);
    }
  }
  ~Visitors() {
    std::vector<at::Tensor> parts;
    for (const auto& [x, home] : tensors) relabel(x, home, parts);
    for (const auto& [storage, home] : storages) relabel(storage, home);
  }
};

// Gets the op and a word for each tensor, and gives an error's text or none. See kernels.py.
using Judge = int (*)(const char* op, const char* arguments, char* error, size_t capacity);
Judge judge = nullptr;

bool starts_with(const c10::IValue& first, const at::Tensor& x) {
  return first.isTensor() && first.toTensor().has_storage() && x.has_storage() &&
         x.is_alias_of(first.toTensor()) && x.storage_offset() == first.toTensor().storage_offset();
}

std::string describe(const c10::FunctionSchema& schema, c10::ArrayRef<c10::IValue> arguments) {
  std::ostringstream words;
  for (size_t i = 0; i < arguments.size(); ++i) {
    const std::string& name = schema.arguments()[i].name();
    each_tensor(arguments[i], [&](const at::Tensor& x) {
      const bool is_number = x.unsafeGetTensorImpl()->is_wrapped_number();
      words << name << ',' << x.scalar_type() << ',' << (is_number ? "number" : x.device().str())
            << ',' << x.dim() << ',' << x.numel() << ' ';
      if (x.layout() != c10::kStrided) words << "sparse ";
      if (x.layout() == c10::kStrided && !x.is_contiguous()) words << "strided_" << name << ' ';
      if (x.suggest_memory_format() != c10::MemoryFormat::Contiguous) words << "channels_last ";
      if (x.is_conj() || x.is_neg()) words << "lazy_" << name << ' ';
      if (i > 0 && starts_with(arguments[0], x)) words << "alias ";
    });
    if (arguments[i].isBool() ? arguments[i].toBool() : arguments[i].isInt()) words << name << ' ';
  }
  return words.str();
}

void run_on_host(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                 torch::jit::Stack* stack) {
  const c10::FunctionSchema& schema = op.schema();
  const size_t first = stack->size() - schema.arguments().size();
  char error[512];
  const std::string words = describe(schema, torch::jit::last(*stack, schema.arguments().size()));
  if (judge(c10::toString(op.operator_name()).c_str(), words.c_str(), error, sizeof error))
    TORCH_CHECK(false, error);
  if (schema.name() == "aten::record_stream") return stack->resize(first);

  std::optional<Device> home;
  std::vector<c10::TensorImpl*> given;
  Visitors visitors;
  for (size_t i = first; i < stack->size(); ++i) {
    c10::IValue& value = (*stack)[i];
    each_tensor(value, [&](const at::Tensor& x) {
      given.push_back(x.unsafeGetTensorImpl());
      if (x.is_cuda() && !home) home = x.device();
      visitors.admit(x);
    });
    if (value.isDevice() && value.toDevice().is_cuda()) {
      home = resolved(value.toDevice());
      value = kHost;
    } else if (value.isStorage() && value.toStorage().device().is_cuda()) {
      visitors.admit(value.toStorage(), value.toStorage().device());
    } else if (value.isGenerator()) {
      value = c10::IValue();
    }
  }
  const DispatchKey on_host = keys.has(DispatchKey::SparseCsrCUDA) ? DispatchKey::SparseCsrCPU
                              : keys.has(DispatchKey::SparseCUDA)  ? DispatchKey::SparseCPU
                                                                   : DispatchKey::CPU;
  op.redispatchBoxed(c10::DispatchKeySet(on_host), stack);
  std::vector<at::Tensor> parts;
  for (size_t i = first; i < stack->size(); ++i) {
    each_tensor((*stack)[i], [&](const at::Tensor& x) {
      if (std::find(given.begin(), given.end(), x.unsafeGetTensorImpl()) == given.end())
        relabel(x, home.value_or(Device(c10::kCUDA, current_index)), parts);
    });
  }
}

}  // namespace

extern "C" {

void install_device(Judge given) {
  judge = given;
  c10::impl::registerDeviceGuard(c10::kCUDA, new Guard);
  c10::SetAllocator(c10::kCUDA, &device_memory);
  // PyTorch made its stand-in for the hooks when it was imported, and never looks again.
  static_assert(sizeof(Hooks) == sizeof(at::CUDAHooksInterface));
  new (const_cast<at::CUDAHooksInterface*>(&at::detail::getCUDAHooks())) Hooks;
}

void install_kernel(const char* op, const char* key) {
  static auto* library = new torch::Library(torch::Library::IMPL, "aten", {}, __FILE__, __LINE__);
  library->impl(op, torch::dispatch(c10::parseDispatchKey(key),
                                    torch::CppFunction::makeFromBoxedFunction<run_on_host>()));
}
}
