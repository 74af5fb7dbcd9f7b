package api

import (
	"reflect"
	"slices"
	"testing"
)

func TestEveryFieldOfObjectsHasItsRow(t *testing.T) {
	var objects Objects
	fields := reflect.ValueOf(&objects).Elem()
	for i := range fields.NumField() {
		fields.Field(i).Set(reflect.MakeSlice(fields.Field(i).Type(), 1, 1))
	}
	var got []Kind
	for _, ref := range objects.Refs() {
		got = append(got, ref.Kind)
	}
	if want := slices.DeleteFunc(Kinds(), func(k Kind) bool { return !k.Declared() }); !slices.Equal(got, want) {
		t.Errorf("the objects have the kinds %v, want %v", got, want)
	}
	var copied Objects
	copied.Add(objects)
	if !reflect.DeepEqual(copied, objects) {
		t.Errorf("the copy is %+v, want %+v", copied, objects)
	}
}
