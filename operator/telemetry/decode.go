package telemetry

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	commonpb "go.opentelemetry.io/proto/otlp/common/v1"
	metricspb "go.opentelemetry.io/proto/otlp/metrics/v1"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// mostParts bounds an export's memory, since an empty message takes two bytes to send and a hundred to hold.
const mostParts = 1 << 21

var errTooManyParts = errors.New("it has too many points and attributes")

// Decode reads an ExportMetricsServiceRequest, which OTLP keeps the same on the wire as MetricsData.
//
// Most of an export is the same few attributes over and over, and decoding each anew would be most of
// the operator's work. So points share their attributes, and the generated code decodes all the rest.
func Decode(body []byte) (*metricspb.MetricsData, error) {
	d, export := decoder{attributes: map[string]*commonpb.KeyValue{}}, new(metricspb.MetricsData)
	err := d.message(body, export, 1, func(b []byte) error {
		resource := grow(&export.ResourceMetrics)
		return d.message(b, resource, 2, func(b []byte) error {
			scope := grow(&resource.ScopeMetrics)
			return d.message(b, scope, 2, func(b []byte) error { return d.metric(b, grow(&scope.Metrics)) })
		})
	})
	if err != nil {
		return nil, fmt.Errorf("this is not an OTLP export of metrics: %w", err)
	}
	return export, nil
}

type decoder struct {
	attributes map[string]*commonpb.KeyValue
	parts      int
}

func grow[T any](list *[]*T) *T {
	*list = append(*list, new(T))
	return (*list)[len(*list)-1]
}

// message decodes b into a message, apart from one field, whose values it gives to take.
func (d *decoder) message(b []byte, into proto.Message, field protowire.Number, take func([]byte) error) error {
	return d.split(b, into, []protowire.Number{field}, func(_ protowire.Number, value []byte) error { return take(value) })
}

// split is message for several fields. It keeps their order, since the last of a oneof's fields counts.
func (d *decoder) split(b []byte, into proto.Message, fields []protowire.Number, take func(protowire.Number, []byte) error) error {
	left := 0
	for at := 0; at < len(b); {
		number, kind, tag := protowire.ConsumeTag(b[at:])
		if tag < 0 {
			return protowire.ParseError(tag)
		}
		length := protowire.ConsumeFieldValue(number, kind, b[at+tag:])
		if length < 0 {
			return protowire.ParseError(length)
		}
		start := at
		if at += tag + length; kind != protowire.BytesType {
			continue
		}
		if !slices.Contains(fields, number) {
			continue
		}
		if d.parts++; d.parts > mostParts {
			return errTooManyParts
		}
		if left < start {
			if err := d.merge(b[left:start], into); err != nil {
				return err
			}
		}
		value, _ := protowire.ConsumeBytes(b[start+tag:])
		if err := take(number, value); err != nil {
			return err
		}
		left = at
	}
	if left == len(b) {
		return nil
	}
	return d.merge(b[left:], into)
}

// merge has the generated code decode b, unless that would take the export past mostParts.
func (d *decoder) merge(b []byte, into proto.Message) error {
	if err := d.count(b, into.ProtoReflect().Descriptor(), 0); err != nil {
		return err
	}
	return proto.UnmarshalOptions{Merge: true, DiscardUnknown: true}.Unmarshal(b, into)
}

// count adds up the strings and messages in b at every depth. Damage is for the generated code to report.
func (d *decoder) count(b []byte, shape protoreflect.MessageDescriptor, depth int) error {
	for len(b) > 0 && depth <= protowire.DefaultRecursionLimit {
		number, kind, length := protowire.ConsumeField(b)
		if length < 0 {
			break
		}
		if kind == protowire.BytesType {
			if d.parts++; d.parts > mostParts {
				return errTooManyParts
			}
			if field := shape.Fields().ByNumber(number); field != nil && field.Message() != nil {
				_, _, tag := protowire.ConsumeTag(b)
				value, _ := protowire.ConsumeBytes(b[tag:])
				if err := d.count(value, field.Message(), depth+1); err != nil {
					return err
				}
			}
		}
		b = b[length:]
	}
	return nil
}

// The field numbers here are those of OTLP's metrics.proto.
func (d *decoder) metric(b []byte, metric *metricspb.Metric) error {
	numbers := func(b []byte, into proto.Message, points *[]*metricspb.NumberDataPoint) error {
		return d.message(b, into, 1, func(b []byte) error {
			point := grow(points)
			return d.point(b, point, 7, &point.Attributes)
		})
	}
	// A field that is repeated adds to the earlier one.
	return d.split(b, metric, []protowire.Number{5, 7, 9}, func(number protowire.Number, b []byte) error {
		switch number {
		case 5:
			gauge := cmp.Or(metric.GetGauge(), new(metricspb.Gauge))
			metric.Data = &metricspb.Metric_Gauge{Gauge: gauge}
			return numbers(b, gauge, &gauge.DataPoints)
		case 7:
			sum := cmp.Or(metric.GetSum(), new(metricspb.Sum))
			metric.Data = &metricspb.Metric_Sum{Sum: sum}
			return numbers(b, sum, &sum.DataPoints)
		default:
			histogram := cmp.Or(metric.GetHistogram(), new(metricspb.Histogram))
			metric.Data = &metricspb.Metric_Histogram{Histogram: histogram}
			return d.message(b, histogram, 1, func(b []byte) error {
				point := grow(&histogram.DataPoints)
				return d.point(b, point, 9, &point.Attributes)
			})
		}
	})
}

func (d *decoder) point(b []byte, point proto.Message, field protowire.Number, attributes *[]*commonpb.KeyValue) error {
	const usual = 12
	*attributes = make([]*commonpb.KeyValue, 0, min(usual, len(b)/8))
	return d.message(b, point, field, func(b []byte) (err error) {
		attribute := d.attributes[string(b)]
		if attribute == nil {
			attribute = new(commonpb.KeyValue)
			d.attributes[string(b)], err = attribute, d.merge(b, attribute)
		}
		*attributes = append(*attributes, attribute)
		return err
	})
}
