"""What the rules do not find out by themselves, by family."""

import torch

from hugging_face.inputs import ids

CLASSES = {
    "bark": "BarkSemanticModel",
    "beit": "BeitModel",
    "clvp": "ClvpForCausalLM",
    "esmfold2": "EsmFold2Model",
    "qwen2_5_omni": "Qwen2_5OmniThinkerForConditionalGeneration",
    "qwen3_omni_moe": "Qwen3OmniMoeThinkerForConditionalGeneration",
    "rag": "RagModel",
}
"""Where no automatic class runs by itself."""

_SERIES = {"prediction_length": 4, "lags_sequence": [1, 2], "num_time_features": 1}
_SMALL_NET = {"width_coefficient": 0.25, "depth_coefficient": 0.25, "hidden_dim": 320}
_EXPERTS = {"n_routed_experts": 4, "num_experts_per_tok": 2, "n_shared_experts": 1}
_STRIPS = {
    "reduce_channel": [1, 1, 0],
    "return_channel": [1, 1, 0],
    **{
        f"{shape}_conv_{reach}ratio": [kernel, [1, 1], [side // 2 for side in kernel]]
        for reach, n in (("long", 7), ("mid", 5), ("short", 3))
        for shape, kernel in (
            ("vertical_long_to_small", [n, 1]),
            ("horizontal_small_to_long", [1, n]),
            ("symmetric", [n, n]),
        )
    },
}
_STRIPS |= {k.replace("conv_", "conv_long_"): v for k, v in _STRIPS.items() if "symmetric" in k}
_TEXT_FINDER = {
    "intraclass_block_config": _STRIPS,
    "scale_factor_list": [1, 2, 4, 8],
    "kernel_list": [3, 2, 2],
}

ARGUMENTS = {
    "autoformer": _SERIES | {"moving_average": 3, "label_length": 2},
    "informer": _SERIES,
    "time_series_transformer": _SERIES,
    "bamba": {"attn_layer_indices": [1]},
    "chameleon": {"vocabulary_map": {"<image>": 300}},
    "emu3": {"vocabulary_map": {"<image>": 300, "<|extra_200|>": 301}},
    "cohere_compass": {
        "text_config": {
            "rope_parameters": {"full_attention": {"rope_type": "default", "rope_theta": 1e4}}
        }
    },
    "dbrx": {"attn_config": {"clip_qkv": 8.0}, "d_model": 32},
    "deepseek_ocr2": {
        "text_config": _EXPERTS | {"num_hidden_layers": 2, "mlp_layer_types": ["dense", "sparse"]}
    },
    "deepseek_v2": _EXPERTS,
    "dots1": _EXPERTS,
    "diffusion_gemma": {
        "text_config": {"num_experts": 4, "top_k_experts": 2, "moe_intermediate_size": 32},
        "vision_config": {"model_type": "gemma4_vision"},
        "canvas_length": 4,
    },
    "esm": {"vocab_size": 33, "pad_token_id": 1, "mask_token_id": 32},
    "granite4_vision": {"deepstack_layer_map": [[-1, 0]], "downsample_rate": "1/2"},
    "granitemoehybrid": {"num_hidden_layers": 2, "layer_types": ["mamba", "attention"]},
    "lfm2_moe": {"num_hidden_layers": 2, "layer_types": ["conv", "full_attention"]},
    "lw_detr": {"projector_scale_factors": [1.0], "group_detr": 2},
    "pp_ocrv5_server_det": _TEXT_FINDER,
    "pp_ocrv6_medium_det": _TEXT_FINDER,
    "timm_backbone": {"backbone": "test_resnet", "use_pretrained_backbone": False},
    "wav2vec2_bert": {"vocab_size": 32},
    "wav2vec2_conformer": {"vocab_size": 32},
    "xmod": {"default_language": "en_XX"},
    "zamba": {
        "num_hidden_layers": 8,
        "attn_layer_period": 2,
        "attn_layer_offset": 1,
        "tie_word_embeddings": False,
    },
    "zamba2": {
        "hidden_size": 32,
        "num_attention_heads": 2,
        "n_mamba_heads": 2,
        "tie_word_embeddings": False,
    },
    "vitmatte": {"convstream_hidden_sizes": [8, 8, 8], "fusion_hidden_sizes": [8, 8, 8, 8]},
    "qwen4_exp": {
        "text_config": {
            "indexer_n_heads": 2,
            "indexer_kv_heads": 1,
            "indexer_head_dim": 256,
            "indexer_budget": 4,
            "indexer_compress_ratio": 2,
        }
    },
}
"""For the configuration's constructor."""

_SAM = {"vision_config.num_pos_feats": 16, "prompt_encoder_config.image_embedding_size": 4}

FIELDS = {
    "align": {f"vision_config.{k}": v for k, v in _SMALL_NET.items()} | {"projection_dim": 8},
    "efficientnet": _SMALL_NET | {"in_channels": [32, 16, 24, 32, 32, 32, 32]},
    "audio_spectrogram_transformer": {"max_length": 64},
    "blip_2": {"image_token_index": 300},
    "instructblip": {"image_token_index": 300},
    "instructblipvideo": {"video_token_index": 300},
    "blt": {
        "encoder_hash_byte_group_vocab": 50,
        "use_cache": False,
        "num_hidden_layers": 2,
        "global_config.encoder_cross_output_size": 64,
    },
    "clap": {"audio_config.hidden_size": 256},
    "dbrx": {"attn_config.rope_theta": 1e4},
    "janus": {"vq_config.num_patches": 4},
    "llama4": {"vision_config.intermediate_size": 128},
    "mamba2": {"head_dim": 32},
    "mimo_v2_flash": {"num_attention_heads": 4, "head_dim": 24},
    "moonshine_streaming": {"num_key_value_heads": 2},
    "radio": {"patch_dim": 768},
    "nemotron_h_omni": {"vision_config.patch_dim": 768},
    "mllama": {"vision_config.intermediate_layers_indices": [0]},
    "reformer": {"axial_pos_embds_dim": (16, 16), "axial_pos_shape": (2, 4), "is_decoder": False},
    "siglip": {"text_config.projection_size": 32},
    "siglip2": {"text_config.projection_size": 32},
    "vision_text_dual_encoder": {"vision_config.pooler_output_size": 32},
    "tvp": {"max_img_size": 128, "visual_prompt_size": 8, "num_frames": 2},
    "zamba": {"attention_hidden_size": 64, "attention_head_dim": 32},
    "vibevoice_acoustic_tokenizer": {"num_filters": 1},
    "vibevoice": {"audio_config.num_filters": 1, "semantic_model_config.num_filters": 1},
    "vibevoice_asr": {
        f"{kind}_tokenizer_encoder_config.num_filters": 1 for kind in ("acoustic", "semantic")
    },
    "zoedepth": {
        "bottleneck_features": 32,
        "backbone_config._out_indices": [1, 2, 3, 4],
        "backbone_config.num_hidden_layers": 4,
        "backbone_config._out_features": [f"stage{i}" for i in (1, 2, 3, 4)],
    },
    "hunyuan_vl": {
        "text_config.rope_parameters": {
            "rope_type": "default",
            "rope_theta": 1e4,
            "mrope_section": [2, 2, 2, 2],
        }
    },
    "qwen2_5_omni": {"vision_start_token_id": 310},
    "qwen3_omni_moe": {"vision_start_token_id": 310},
    "step3p7": {"text_config.sliding_window": 4},
    "sam": _SAM,
    "sam_hq": _SAM,
}
"""Set after the rules."""


def _series(config):
    past = config.context_length + max(config.lags_sequence)
    return {
        "past_values": (2, past),
        "past_time_features": (2, past, 1),
        "past_observed_mask": torch.ones(2, past),
        "future_values": (2, 4),
        "future_time_features": (2, 4, 1),
    }


def _with_placeholders(config):
    return {"input_ids": torch.cat([torch.full((2, 4), 300), ids(2, 4)], 1)}


def _instructed(config):
    return _with_placeholders(config) | {"qformer_input_ids": ids(2, 4)}


def _ones(*shape):
    return torch.ones(shape, dtype=torch.int64)


def _packed(config):
    size = config.patch_size
    return {"pixel_values": (1, 3, size, 16 * size), "target_sizes": torch.tensor([[4, 4]])}


def _speech(config):
    return {"input_features": (config.num_mel_bins, 64), "feature_lens": 64 * _ones(1)}


def _trajectories(config):
    return {
        "states": (2, 4, config.state_dim),
        "actions": (2, 4, config.act_dim),
        "returns_to_go": (2, 4, 1),
        "timesteps": ids(2, 4),
    }


def _tiles(config):
    return {
        "pixel_values": (1, 1, 4, 3, config.image_size, config.image_size),
        "aspect_ratio_ids": _ones(1, 1),
        "aspect_ratio_mask": _ones(1, 1, 4),
    }


def _cameras(config):
    side = config.vlm_config.vision_config.image_size
    count = (side // config.vlm_config.vision_config.patch_size) ** 2
    images = torch.full((2, count), config.vlm_config.image_token_id)
    return {
        "input_ids": torch.cat([images, ids(2, 4)], 1),
        "attention_mask": _ones(2, count + 4),
        "pixel_values": (2, 1, 3, side, side),
        "pixel_attention_mask": _ones(2, 1).bool(),
        "actions": (2, config.chunk_size, config.max_action_dim),
    }


_TEXT_ALONE = [
    f"{name}ForConditionalGeneration"
    for name in ("Dots3Note", "MiniCPMOcr", "MiniCPMV4_6", "MiniCPMV4_7", "Step3p7")
]

INPUTS = {
    "ASTModel": lambda c: {"input_values": (2, c.max_length, c.num_mel_bins)},
    "AudioFlamingo3Encoder": lambda c: {
        "input_features_mask": _ones(2, 2 * c.max_source_positions)
    },
    "AutoformerModel": _series,
    "InformerModel": _series,
    "TimeSeriesTransformerModel": _series,
    "Blip2ForConditionalGeneration": _with_placeholders,
    "InstructBlipForConditionalGeneration": _instructed,
    "InstructBlipVideoForConditionalGeneration": lambda c: (
        _instructed(c) | {"pixel_values": (2, 1, 3, *[c.vision_config.image_size] * 2)}
    ),
    "Blip2QFormerModel": lambda c: {"encoder_hidden_states": (2, 8, c.encoder_hidden_size)},
    **dict.fromkeys(_TEXT_ALONE, lambda c: {"pixel_values": None, "input_features": None}),
    "FastSpeech2ConformerModel": lambda c: {
        "spectrogram_labels": (2, 8, c.num_mel_bins),
        "duration_labels": _ones(2, 8),
        "pitch_labels": (2, 8, 1),
        "energy_labels": (2, 8, 1),
    },
    "JevForDecision": lambda c: {
        "marks": 4 * _ones(1, 1),
        "num_options": 2 * _ones(1, 1),
        "question_type_ids": 0 * _ones(1, 1),
    },
    "LiquidCodecEncoderModel": lambda c: {"input_features": (2, 1923, 16)},
    "VibeVoiceAcousticTokenizerEncoderModel": lambda c: {"hidden_states": (1, 1, 6400)},
    "BrosModel": lambda c: {"bbox": (2, 8, 4)},
    "ClapModel": lambda c: {"input_features": (2, 1, 64, 64)},
    "DecisionTransformerModel": _trajectories,
    "DiaForConditionalGeneration": lambda c: {"decoder_input_ids": ids(2, 4, 9)},
    "FunAsrNanoEncoder": lambda c: {
        "input_features": (2, 8, 560),
        "input_features_mask": _ones(2, 8),
    },
    "GraniteSpeechCTCEncoder": lambda c: {"hidden_states": (2, 8, c.input_dim)},
    "GraniteSpeechPlusCTCEncoder": lambda c: {"hidden_states": (2, 8, c.input_dim)},
    "GraniteSpeech5ForCTC": lambda c: {"input_features": (2, 32, 320)},
    "Idefics2PerceiverResampler": lambda c: {
        "context": (2, 8, c.hidden_size),
        "attention_mask": _ones(2, 8),
    },
    "IdeficsForVisionText2Text": lambda c: {
        "pixel_values": (2, 1, 3, *[c.vision_config.image_size] * 2),
        "image_attention_mask": _ones(2, 8, 1),
    },
    "InklingAudioModel": lambda c: {"audio_input_ids": torch.randint(4, (2, 3, c.n_mel_bins))},
    "InklingVisionModel": lambda c: {
        "pixel_values": (2, c.temporal_patch_size, c.patch_size, c.patch_size, 3)
    },
    "Kosmos2ForConditionalGeneration": lambda c: {
        "input_ids": ids(2, c.latent_query_num + 2),
        "image_embeds_position_mask": (torch.arange(c.latent_query_num + 2) >= 2).expand(2, -1),
    },
    "LiquidCodecModel": lambda c: {"input_features": (2, 1923, 16)},
    "LxmertModel": lambda c: {"visual_feats": (2, 4, c.visual_feat_dim), "visual_pos": (2, 4, 4)},
    "MiniCPMOcrVisionModel": _packed,
    "MiniCPMV4_6VisionModel": _packed,
    "MiniCPMV4_7VisionModel": _packed,
    "MllamaVisionModel": _tiles,
    "Molmo2ForConditionalGeneration": lambda c: {"mm_token_type_ids": 0 * _ones(2, 8)},
    "Molmo2VisionModel": lambda c: {"pixel_values": (2, c.num_position_embeddings, 588)},
    "Molmo3VisionModel": lambda c: {"pixel_values": (2, c.num_position_embeddings, 588)},
    "MuseGlimmerVisionModel": lambda c: {"pixel_values": (16, 1176)},
    "MuseSparkVisionModel": lambda c: {"pixel_values": (16, 1176)},
    "MuseGlimmerAssistantModel": lambda c: {
        "noise_embeds": (2, c.block_size, c.hidden_size),
        "context_hidden_states": (2, 8, c.hidden_size * len(c.target_layer_ids)),
    },
    "MusicgenForCausalLM": lambda c: {"input_ids": ids(2 * c.num_codebooks, 1)},
    "MusicgenMelodyForCausalLM": lambda c: {"input_ids": ids(2 * c.num_codebooks, 1)},
    "OneFormerForUniversalSegmentation": lambda c: {"task_inputs": ids(2, c.task_seq_len)},
    "Phi4MultimodalAudioModel": lambda c: {"hidden_states": (2, 64, c.input_size)},
    "PI0ForConditionalGeneration": lambda c: _cameras(c) | {"state": (2, c.max_state_dim)},
    "PI05ForConditionalGeneration": _cameras,
    "Pop2PianoForConditionalGeneration": lambda c: {"input_features": (2, 8, c.d_model)},
    "SegGptModel": lambda c: dict.fromkeys(
        ("pixel_values", "prompt_pixel_values", "prompt_masks"), (1, 3, 32, 64)
    ),
    "Siglip2Model": lambda c: {"pixel_values": (2, 16, 768), "pixel_attention_mask": _ones(2, 16)},
    "TimesFmModel": lambda c: {
        "past_values": (2, 64),
        "past_values_padding": 0 * _ones(2, 64),
        "freq": 0 * _ones(2, 1),
    },
    "UdopForConditionalGeneration": lambda c: {"bbox": (2, 8, 4), "attention_mask": _ones(2, 8)},
    "VideoLlama3VisionModel": lambda c: {"merge_sizes": _ones(1)},
    "WavTokenizerEncoderModel": lambda c: {"input_values": (2, 1, 6400)},
    "Qwen2_5OmniAudioEncoder": lambda c: _speech(c) | {"aftercnn_lens": 32 * _ones(1)},
    "Qwen3OmniMoeAudioEncoder": _speech,
    "TvpModel": lambda c: {
        "pixel_values": (1, 2, 3, 128, 128),
        "attention_mask": _ones(1, 8),
        "input_ids": ids(1, 8),
    },
    "VibeVoiceForConditionalGeneration": lambda c: {"attention_mask": _ones(2, 8)},
    "Qwen3ASREncoder": lambda c: {
        "input_features": (2, c.num_mel_bins, 100),
        "input_features_mask": _ones(2, 100),
    },
}
"""By the name of a model's class, or a tower's. A tuple is the shape of random floats, and None
leaves an argument out."""
