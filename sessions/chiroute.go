package sessions

import (
	"context"
	"reflect"
	"sync/atomic"
)

// A route keeps a copy of chi's routing state for in-process requests. Middleware
// added with chi's Use wraps the router itself, which panics on a request that
// lacks that state; a handler may also want its URL parameters. The original is
// pooled and cannot be kept. This package must not link chi, so it learns the
// state, and its context key, by watching the handler ask.
type route struct{ saved atomic.Pointer[routeState] }

type routeState struct{ key, value any }

// chiContext matches *chi.Context.
type chiContext interface {
	URLParam(key string) string
	RoutePattern() string
}

type routeWatch struct {
	context.Context
	route *route
}

func (r *route) watch(ctx context.Context) context.Context { return &routeWatch{ctx, r} }

func (w *routeWatch) Value(key any) any {
	value := w.Context.Value(key)
	if state, ok := value.(chiContext); ok && w.route.saved.Load() == nil {
		w.route.save(key, state)
	}
	return value
}

func (r *route) save(key any, state chiContext) {
	if copied := cloneRouteState(state, ""); copied != nil {
		r.saved.CompareAndSwap(nil, &routeState{key, copied})
	}
}

// cloneRouteState returns a copy of chi's state for a request of this method, or
// nil if state is of some other kind.
func cloneRouteState(state any, method string) any {
	original := reflect.ValueOf(state)
	var copied reflect.Value
	switch clone := original.MethodByName("Clone"); {
	case clone.IsValid() && clone.Type() == reflect.FuncOf(nil, []reflect.Type{original.Type()}, false):
		copied = clone.Call(nil)[0]
	case original.Kind() == reflect.Pointer && !original.IsNil() && original.Type().Elem().PkgPath() == "github.com/go-chi/chi/v5":
		copied = reflect.New(original.Type().Elem())
		copied.Elem().Set(original.Elem())
		detach(copied.Elem())
	default:
		return nil
	}
	if fields := reflect.Indirect(copied); fields.Kind() == reflect.Struct {
		if field := fields.FieldByName("RouteMethod"); field.CanSet() && field.Kind() == reflect.String {
			field.SetString(method)
		}
	}
	return copied.Interface()
}

// detach does for chi before v5.4.0 what Clone does since: it gives a copy of the
// state slices of its own, and drops the request's context. That takes in unexported
// fields, by which a mounted router finds its path. Those versions will not change.
func detach(state reflect.Value) {
	for _, field := range state.Fields() {
		field = reflect.NewAt(field.Type(), field.Addr().UnsafePointer()).Elem()
		switch {
		case field.Kind() == reflect.Struct:
			detach(field)
		case field.Kind() == reflect.Slice:
			field.Set(reflect.AppendSlice(reflect.Zero(field.Type()), field))
		case field.Type() == reflect.TypeFor[context.Context]():
			field.SetZero()
		}
	}
}

// stop ends the watch. A handler may keep the context, and chi reuses the state
// for another request once this one has ended.
func (r *route) stop() { r.saved.CompareAndSwap(nil, new(routeState)) }

// restore adds a fresh copy of the state to ctx, since routing changes it.
func (r *route) restore(ctx context.Context, method string) context.Context {
	if state := r.saved.Load(); state != nil && state.key != nil {
		return context.WithValue(ctx, state.key, cloneRouteState(state.value, method))
	}
	return ctx
}
