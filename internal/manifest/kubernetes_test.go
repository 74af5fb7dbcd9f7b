package manifest

import (
	"math"
	"reflect"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/belay-storage/belay/internal/core/bytesize"
)

// fieldsOf calls visit with the smallest YAML that reaches each field beneath t.
func fieldsOf(t reflect.Type, before, after string, visit func(text string)) {
	switch t.Kind() {
	case reflect.Pointer:
		fieldsOf(t.Elem(), before, after, visit)
	case reflect.Slice:
		fieldsOf(t.Elem(), before+"[", "]"+after, visit)
	case reflect.Struct:
		for field := range t.Fields() {
			switch name, _, _ := strings.Cut(field.Tag.Get("json"), ","); {
			case name == "" && field.Anonymous:
				fieldsOf(field.Type, before, after, visit)
			case name != "" && name != "-":
				visit(before + "{" + name + ": null}" + after)
				fieldsOf(field.Type, before+"{"+name+": ", "}"+after, visit)
			}
		}
	}
}

func TestNoFieldOfKubernetesIsCalledUnknown(t *testing.T) {
	for head, object := range map[string]reflect.Type{
		podHead: reflect.TypeFor[corev1.Pod](), claimHead: reflect.TypeFor[corev1.PersistentVolumeClaim](),
		volumeHead: reflect.TypeFor[corev1.PersistentVolume](), secretHead: reflect.TypeFor[corev1.Secret](),
		configHead: reflect.TypeFor[corev1.ConfigMap](), classHead: reflect.TypeFor[storagev1.StorageClass](),
		driverHead: reflect.TypeFor[storagev1.CSIDriver](),
	} {
		fieldsOf(object, "", "", func(text string) {
			manifest := head + "<<: " + text
			if rest, ok := strings.CutPrefix(text, "{metadata: {"); ok {
				manifest = strings.TrimSuffix(head, "}\n") + ", <<: {" + rest
			}
			if _, err := Parse("f", []byte(manifest), ""); err != nil && (strings.Contains(err.Error(), "unknown field") || strings.Contains(err.Error(), "YAML")) {
				t.Errorf("%s: %v", text, err)
			}
		})
	}
}

func TestSizes(t *testing.T) {
	for text, size := range map[string]int64{"0": 0, "1001": 1001, "10Gi": 10 << 30, "1536Mi": 3 << 29, "500M": 5e8, "1E": 1e18, "9223372036854775807": math.MaxInt64} {
		got, err := bytesize.Parse(text)
		if err != nil || got != size || bytesize.Exact(size) != text {
			t.Errorf("%s: read as %d, %v; written as %s", text, got, err, bytesize.Exact(size))
		}
	}
	for _, text := range []string{"", "Gi", ".", "-1Gi", "10GB", "10 Gi", "10gi", "1K", "1,5Gi", "1.2.3", "500m", "8Ei", "1e999999999", "0x10", "1/2"} {
		if got, err := bytesize.Parse(text); err == nil {
			t.Errorf("%q was read as %d", text, got)
		}
	}
}

func FuzzSizeAgreesWithKubernetes(f *testing.F) {
	for _, text := range []string{"10Gi", "1.5G", "+.5Ki", "1.", "010", "1e9", "12E-1", "1288490188800m", "7Ei"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		size, err := bytesize.Parse(text)
		if err != nil {
			return
		}
		// Quantity.Value loses precision near its limit.
		if want, err := resource.ParseQuantity(text); err != nil || size < 1<<50 && want.Value() != size {
			t.Errorf("%q is %d here, and %d, %v in Kubernetes", text, size, want.Value(), err)
		}
		if again, err := bytesize.Parse(bytesize.Exact(size)); err != nil || again != size {
			t.Errorf("%d came back as %d, %v", size, again, err)
		}
	})
}
