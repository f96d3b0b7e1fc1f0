package telemetry

import (
	"errors"
	"fmt"

	commonpb "go.opentelemetry.io/proto/otlp/common/v1"
	metricspb "go.opentelemetry.io/proto/otlp/metrics/v1"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
)

// mostParts bounds an export's memory, since an empty message takes two bytes to send and a hundred to hold.
const mostParts = 1 << 21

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

var merge = proto.UnmarshalOptions{Merge: true, DiscardUnknown: true}

func grow[T any](list *[]*T) *T {
	*list = append(*list, new(T))
	return (*list)[len(*list)-1]
}

// message decodes b into a message, apart from one field, whose values it gives to take.
func (d *decoder) message(b []byte, into proto.Message, field protowire.Number, take func([]byte) error) error {
	return d.split(b, into, func(number protowire.Number, value []byte) (bool, error) {
		if number != field {
			return false, nil
		}
		return true, take(value)
	})
}

// split offers take each nested field, and decodes into a message the runs of fields that it leaves.
func (d *decoder) split(b []byte, into proto.Message, take func(protowire.Number, []byte) (bool, error)) error {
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
		if d.parts++; d.parts > mostParts {
			return errors.New("it has too many points and attributes")
		}
		value, _ := protowire.ConsumeBytes(b[start+tag:])
		taken, err := take(number, value)
		if taken && err == nil && left < start {
			err = merge.Unmarshal(b[left:start], into)
		}
		if err != nil {
			return err
		} else if taken {
			left = at
		}
	}
	if left == len(b) {
		return nil
	}
	return merge.Unmarshal(b[left:], into)
}

// The field numbers here are those of OTLP's metrics.proto.
func (d *decoder) metric(b []byte, metric *metricspb.Metric) error {
	numbers := func(b []byte, into proto.Message, points *[]*metricspb.NumberDataPoint) error {
		return d.message(b, into, 1, func(b []byte) error {
			point := grow(points)
			return d.point(b, point, 7, &point.Attributes)
		})
	}
	return d.split(b, metric, func(number protowire.Number, b []byte) (bool, error) {
		switch number {
		case 5:
			gauge := new(metricspb.Gauge)
			metric.Data = &metricspb.Metric_Gauge{Gauge: gauge}
			return true, numbers(b, gauge, &gauge.DataPoints)
		case 7:
			sum := new(metricspb.Sum)
			metric.Data = &metricspb.Metric_Sum{Sum: sum}
			return true, numbers(b, sum, &sum.DataPoints)
		case 9:
			histogram := new(metricspb.Histogram)
			metric.Data = &metricspb.Metric_Histogram{Histogram: histogram}
			return true, d.message(b, histogram, 1, func(b []byte) error {
				point := grow(&histogram.DataPoints)
				return d.point(b, point, 9, &point.Attributes)
			})
		}
		return false, nil
	})
}

func (d *decoder) point(b []byte, point proto.Message, field protowire.Number, attributes *[]*commonpb.KeyValue) error {
	const usual = 12
	*attributes = make([]*commonpb.KeyValue, 0, min(usual, len(b)/8))
	return d.message(b, point, field, func(b []byte) (err error) {
		attribute := d.attributes[string(b)]
		if attribute == nil {
			attribute = new(commonpb.KeyValue)
			d.attributes[string(b)], err = attribute, merge.Unmarshal(b, attribute)
		}
		*attributes = append(*attributes, attribute)
		return err
	})
}
